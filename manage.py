#!/usr/bin/env python
from gepa_web.cli import main

if __name__ == "__main__":
    main()
