"""ImageBot-v0 and RangeRoom-v0. Importing this package registers them with Gymnasium."""

import gymnasium

gymnasium.register("ImageBot-v0", entry_point="subjmap_envs.image_bot:ImageBot")
gymnasium.register("RangeRoom-v0", entry_point="subjmap_envs.range_room:RangeRoom")
