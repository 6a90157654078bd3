"""Every candidate for the few-shot recipe, on one data set's validation split, at one seed.

python benchmarks/fewshot/screen.py DATA WORK_DIR [CANDIDATE ...]
"""

import sys

from candidates import CANDIDATES, compare

data, work_dir, *chosen = sys.argv[1:]
sys.exit(compare(CANDIDATES, chosen or CANDIDATES, data, work_dir, "--seeds", "1", "--split", "val"))
