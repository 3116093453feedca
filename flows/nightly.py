"""The Prefect entry point.

python flows/nightly.py [the flags of `marksheet run`]
prefect deploy flows/nightly.py:nightly
"""

import sys

if __name__ == "__main__":
    from marksheet.cli import main

    main(["run", *sys.argv[1:]])
else:
    # Only here, since the command above must choose Prefect's server before Prefect is imported.
    from marksheet.pipeline.flow import nightly as nightly
