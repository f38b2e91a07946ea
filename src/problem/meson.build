library_sources += files('keys.c', 'layout.c', 'problem.c', 'spelling.c')
