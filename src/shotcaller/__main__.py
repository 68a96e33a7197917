import sys

from shotcaller.cli.main import main

sys.exit(main())
