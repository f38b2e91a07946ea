library_sources += files('backend.c', 'compile.c', 'nvjitlink.c', 'nvrtc.c', 'signals.c', 'source.c')
