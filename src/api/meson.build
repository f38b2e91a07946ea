library_sources += files(
  'arguments.c',
  'context.c',
  'defaults.c',
  'descriptors.c',
  'miss.c',
  'plan.c',
  'planner.c',
  'run.c',
  'sized.c',
  'status.c')
