import sys

from demitasse.commands.main import main

sys.exit(main())
