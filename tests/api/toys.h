/* Made-up families with empty kernels, so that tests of planning do not depend on the real ones.
 * They replace the library's in a program linked with --wrap for nv4_family_at and nv4_template_render.
 *
 *   plain   width=1..4. Wider is cheaper, up to the tokens. 4 needs NVRTC. The code depends on the SM count
 *   novel   width=1..4. Cheaper still, but unproven */
#ifndef NV4_API_TOYS_H
#define NV4_API_TOYS_H

/* How often any variant's cost was estimated. */
extern long nv4_toy_estimates;

/* Raise it to change every kernel's code, as a new release might. */
extern int nv4_toy_revision;

#endif
