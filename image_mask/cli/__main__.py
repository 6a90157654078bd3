from image_mask.cli import main

raise SystemExit(main())
