library_sources += files('pin.c', 'variant.c')
