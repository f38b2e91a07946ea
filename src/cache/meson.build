library_sources += files('cache.c', 'cubins.c', 'files.c', 'hash.c', 'record_files.c', 'record_text.c', 'records.c',
  'shortcuts.c')
