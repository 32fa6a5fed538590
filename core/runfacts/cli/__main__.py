import sys

from runfacts.cli.main import main

sys.exit(main())
