/* The stand-in compilers' "cubin" is a header, then the PTX. */
#ifndef SIM_COMPILERS_CUBIN_H
#define SIM_COMPILERS_CUBIN_H

#include "util.h"

/* Then the PTX's hash in eight hexadecimal digits. */
#define CUBIN_MAGIC "\177ELF simulated "
enum { CUBIN_HEADER_BYTES = sizeof CUBIN_MAGIC - 1 + 8 };

/* Defined by each stand-in, for the driver's controls. */
#define COMPILE_COUNT_SYMBOL "nv4_sim_compile_count"

#endif
