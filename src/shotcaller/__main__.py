import sys

from shotcaller.commands.main import main

sys.exit(main())
