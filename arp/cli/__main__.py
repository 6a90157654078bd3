from arp.cli import main

raise SystemExit(main())
