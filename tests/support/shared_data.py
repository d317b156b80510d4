"""Where the data sets that the repository does not hold are found."""

import os
from pathlib import Path

DATA = Path(os.environ.get("SUBJMAP_DATA", Path(__file__).parents[3] / "shared" / "data"))
