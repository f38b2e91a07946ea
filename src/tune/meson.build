library_sources += files('arena.c', 
  'builders.c', 'check.c', 'explorer.c', 'reference.c', 'regions.c', 'rig.c', 'routing.c', 'search.c', 'timing.c',
  'trial.c', 'tune.c', 'work.c', 'workload.c')
