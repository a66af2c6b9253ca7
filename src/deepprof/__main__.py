import sys

from deepprof.cli.main import main

sys.exit(main())
