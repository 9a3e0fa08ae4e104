import sys

from berkson.cli import main

sys.exit(main())
