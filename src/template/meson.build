library_sources += files('engine.c', 'expression.c', 'operators.c', 'render.c', 'source.c', 'values.c')
