/* NVIDIA's side of the comparison. A function whose signature differs fails the build. */
#include "cuda_facts.h"

#ifdef HAVE_CUDA_HEADERS

#include "cuda/functions.h"

#include <cudaTypedefs.h>

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define CHECK_SIGNATURE(name, version, parameters) \
    _Static_assert(_Generic((PFN_##name##_v##version)0, CUresult(*) parameters : 1, default : 0), #name);
/* NOLINTEND(bugprone-macro-parentheses) */
NV4_DRIVER_FUNCTIONS(CHECK_SIGNATURE)

_Static_assert(sizeof(CUtensorMap) == 128 && 128 % _Alignof(CUtensorMap) == 0, "nv4_tensor_map can hold one");

#define VALUE(fact) (uintptr_t)(fact),
static const uintptr_t facts[] = {CUDA_FACTS(VALUE)};
const uintptr_t *const reference_facts = facts;

#else

const uintptr_t *const reference_facts = NULL;

#endif
