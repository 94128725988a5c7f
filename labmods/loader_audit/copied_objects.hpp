// Programs and libraries that are loaded from a cache's copies. The loader takes `$ORIGIN` from where an object really
// is, so the paths that it then tries lie among the copies, and stand for their sources.
#pragma once

#include <link.h>

#include "guest/attach/kernel.hpp"

namespace weir::audit {

bool is_program_a_copy();

/// Replaces `$ORIGIN` in the name of a library that `loader` asks for. The loader would do that only after the auditor
/// has been asked. False if the name has none, or `loader` is no copy.
bool expand_origin(std::string_view name, uintptr_t loader, guest::PathText& path);

/// Makes the directory of `library`, a path among the copies, so that the loader does not give up on it after one miss.
bool make_directory_of(std::string_view library);

/// The loader tells libraries apart by their inodes. One must not be loaded from both its source and its copy, so
/// this remembers the first choice for each path, and returns it.
bool chooses_copy(std::string_view path, bool prefers_copy);

/// The next object that is loaded from a copy was asked for by this name.
void expect_copy(std::string_view name);
/// Gives the object its source's name. Returns the cookie for it.
uintptr_t name_after_source(link_map& object);

}  // namespace weir::audit
