"""Scenes with a fixed camera, an agent that moves in two dimensions, and other objects."""

import numpy as np

import subjmap

SIDE_PIXELS, OBJECT_PIXELS, STEP_PIXELS = 48, 5, 2
MAX_POSITION_PIXELS = SIDE_PIXELS - OBJECT_PIXELS
AGENT_COLOUR, OBJECT_COLOURS = (40, 220, 60), [(230, 40, 40), (60, 80, 240), (230, 40, 40)]


def simulate_agent(step_count, rng):
    """Return (T, 2) actions and (T + 1, 2) positions in pixels."""
    actions = rng.uniform(-1, 1, (step_count // 4, 2)).repeat(4, axis=0)
    positions = [np.full(2, MAX_POSITION_PIXELS / 2)]
    for action in actions:
        positions.append(np.clip(positions[-1] + STEP_PIXELS * action, 0, MAX_POSITION_PIXELS))
    return actions, np.array(positions)


def simulate_object(kind, agent_positions, rng):
    """Return the positions of a "sprite", or of an object that the agent moves indirectly."""
    position, positions = rng.uniform(10, 30, 2), []
    velocity = rng.uniform(0.5, 1.5, 2) * rng.choice([-1, 1], 2)
    for agent_position in agent_positions:
        offset = position - agent_position
        is_touching = np.abs(offset).max() < OBJECT_PIXELS + 1
        normal = offset / (np.linalg.norm(offset) + 1e-9)
        match kind:
            case "spring":
                velocity = 0.99 * velocity - 0.005 * offset
            case "puck" if is_touching:
                velocity = velocity - 2 * min(velocity @ normal, 0) * normal
            case "block":
                velocity = STEP_PIXELS * normal * is_touching
            case "attached":
                angle = 0.1 * len(positions)
                velocity = OBJECT_PIXELS * np.array([np.cos(angle), np.sin(angle)]) - offset
        target = position + velocity
        position = np.clip(target, 0, MAX_POSITION_PIXELS)
        velocity = np.where(position == target, velocity, -velocity)
        positions.append(position)
    return np.array(positions)


def render_squares(tracks, colours):
    """Draw antialiased squares at the (T, 2) ``tracks``; later ones cover earlier ones."""
    frames = np.full((len(tracks[0]), SIDE_PIXELS, SIDE_PIXELS, 3), 20, dtype=np.float32)
    for track, colour in zip(tracks, colours, strict=False):
        offsets = np.arange(SIDE_PIXELS) - track[:, :, None]
        coverage = np.clip(np.minimum(offsets + 1, OBJECT_PIXELS - offsets), 0, 1)
        opacity = coverage[:, 0, :, None] * coverage[:, 1, None, :]
        indices = opacity.nonzero()
        frames[indices] += opacity[indices][:, None] * (colour - frames[indices])
    return frames.round().astype(np.uint8)


def record_scene(kinds, step_count, seed, object_colours=OBJECT_COLOURS):
    """Return the experience, and the positions in pixels of the agent and then of each object."""
    rng = np.random.default_rng(seed)
    actions, agent_positions = simulate_agent(step_count, rng)
    tracks = [agent_positions, *(simulate_object(kind, agent_positions, rng) for kind in kinds)]
    frames = render_squares(tracks, [AGENT_COLOUR, *object_colours])
    return subjmap.Experience(frames, actions), tracks
