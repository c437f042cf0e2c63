from mmxspec_core.cli import main

raise SystemExit(main())
