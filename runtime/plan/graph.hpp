// The ways that a request can take through a stack.
#pragma once

#include <bitset>

#include "runtime/plan/plan.hpp"

namespace weir {

using ModuleSet = std::bitset<max_modules>;

struct Edge {
  size_t to = 0;
  Position where{};
  /// The edge comes from a `next` key, and not from the order of the list.
  bool is_written = false;
};

/// A module, with its place in the file as its number.
struct Vertex {
  Located<std::string> id;
  const ModuleType* type = nullptr;
  Position where{};
  std::vector<Edge> edges{};
};

using Graph = std::vector<Vertex>;

/// The number of the module `id`. An error says which was probably meant.
Result<size_t> find_vertex(const Graph& graph, const Located<std::string>& id);

/// Refuses a cycle, a module that no request reaches, and one that is sent a kind of request that it does not take.
/// Returns, for each module, the modules that a request may have visited by then, including that module.
Result<std::vector<ModuleSet>> check_graph(const Graph& graph, const MountName& mount);

}  // namespace weir
