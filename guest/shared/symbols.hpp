// Finds functions in the loaded libraries. Freestanding.
//
// dlsym takes the loader's lock and may allocate, so it is unsafe in a signal handler, and it deadlocks under a malloc
// that does I/O while it starts. These only read the tables of libraries that were loaded with the program.
#pragma once

namespace weir {

/// The definition that follows this library's own, as dlsym or dlvsym gives for RTLD_NEXT; or null.
void* next_symbol(const char* name, const char* version = nullptr);

/// The first definition in a library other than this one, also in one that was loaded later; or null.
void* symbol_in_any_library(const char* name);
/// The same, among those that follow the C library.
void* symbol_after_libc(const char* name, const char* version);

/// The C library's own definition, whoever wraps it; or null.
void* symbol_in_libc(const char* name);

/// Whether `address` lies in the part of the C library that the loader made read-only after relocating it.
bool is_read_only_in_libc(const void* address);

}  // namespace weir
