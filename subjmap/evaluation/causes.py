"""Name the likeliest cause of a map whose states leave part of the observations unexplained."""

from subjmap.evaluation.consistency import Consistency

MORE_DATA = "record more steps, in which the agent often crosses its own path"
MAX_WITHIN_EPISODE_RATIO = 0.25  # Of the overlap fraction of all revisits.


def describe_overlap_cause(consistency: Consistency) -> str:
    """Return the cause and its remedy, as a clause."""
    space, embedded = consistency.space, consistency.embedded
    within_episodes = consistency.episode_overlap_fraction
    if (
        within_episodes is not None
        and within_episodes < MAX_WITHIN_EPISODE_RATIO * consistency.overlap_fraction
    ):
        return (
            "each episode agrees with itself, so the environment probably changes at a reset; "
            "record one layout (collect's reset_seed)"
        )
    if embedded.encoder is None or space.is_discrete:
        return f"the map misses a coordinate, or the environment changes; {MORE_DATA}"

    actions = consistency.transitions.action_set
    # Labels come in opposite pairs, and a continuous action vector ends with a constant.
    control_count = actions.width - 1 if actions.continuous else actions.width // 2
    has_spare_control = control_count > space.position_count + space.angle_count
    is_driven_by_force = space.velocity_count or embedded.details.get("delay_steps")
    found = f"the encoder found {space.describe()}"
    if space.angle_count and (has_spare_control or not is_driven_by_force):
        return (
            f"{found}, so the agent probably travels along its heading, as a first-person camera "
            "does; only are-graph maps that, and it needs moves without momentum or sliding, and "
            "many revisits, such as explore_environment records"
        )
    if has_spare_control:
        return f"{found}, fewer than the actions can move; {MORE_DATA}"
    if is_driven_by_force:
        return (
            f"{found}, and the actions probably move another coordinate only through it, as with "
            "a passive joint; underactuated systems are not supported"
        )
    return (
        f"{found}, so either the rest of the scene moves by itself, and must be cropped or masked, "
        f"or the run is too short; {MORE_DATA}"
    )
