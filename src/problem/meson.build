library_sources += files('buckets.c', 'keys.c', 'layout.c', 'problem.c', 'spelling.c')
