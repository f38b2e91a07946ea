add_languages('c', native: true)
embed = executable('embed', 'embed.c', native: true, override_options: ['b_sanitize=none'])

embedded_sources = []
foreach set : [['nv4_template_files', 'templates', template_files], ['nv4_shipped_record_files', 'cache', record_files]]
  embedded_sources += custom_target(set[0],
    output: set[0] + '.c',
    command: [embed, '@OUTPUT@', set[0], set[1], set[2]])
endforeach
