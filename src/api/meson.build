library_sources += files(
  'arguments.c',
  'context.c',
  'defaults.c',
  'descriptors.c',
  'miss.c',
  'named.c',
  'plan.c',
  'planner.c',
  'problems.c',
  'rules.c',
  'run.c',
  'sized.c',
  'status.c')
