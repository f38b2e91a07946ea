cache_command_sources = files('inventory.c', 'merge.c', 'prune.c', 'report.c')
