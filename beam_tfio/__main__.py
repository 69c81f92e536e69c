import sys

from beam_tfio.cli import main

sys.exit(main())
