/* Weir's C API. Link with -lweir. */
#ifndef WEIR_WEIR_H
#define WEIR_WEIR_H

#define WEIR_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Tags the I/O of the calling thread from now on, for rules that match `context`. The first 125 bytes of `tag` are
 * copied. NULL goes back to the process's WEIR_CONTEXT. It does nothing in a process that Weir does not govern. */
WEIR_API void weir_set_context(const char* tag);

#ifdef __cplusplus
}
#endif

#endif
