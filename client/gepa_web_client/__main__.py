import sys

from gepa_web_client.cli import main

sys.exit(main())
