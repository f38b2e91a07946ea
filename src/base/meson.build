library_sources += files('error.c', 'log.c', 'text.c')
