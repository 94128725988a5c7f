// The segments of a store that has no modules yet. They keep clients out of the directory beneath it.
#pragma once

#include "base/segment.hpp"
#include "runtime/plan/plan.hpp"

namespace weir {

struct Placeholder {
  /// Publishes them in the runtime's `directory`, where the stack takes them up when it starts.
  static Result<> publish(const std::filesystem::path& directory, StackId id, const std::string& path,
                          const Allowed& allowed);
  /// For when that directory is full. Clients ask for these on the socket, and may keep them: a store's client needs
  /// only its path and its id.
  static Result<Placeholder> unnamed(StackId id, const std::string& path);

  Segment state;
  Segment shape;
};

}  // namespace weir
