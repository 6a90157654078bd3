"""Whatever adapts mmdet 3.3 and mmcv-lite to today's libraries. `tests/compat` says when each part can go."""
