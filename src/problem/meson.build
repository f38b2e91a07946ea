library_sources += files(
  'activations.c',
  'buckets.c',
  'call.c',
  'keys.c',
  'layout.c',
  'operands.c',
  'problem.c',
  'spelling.c',
  'steps.c')
