#include "runtime/plan/graph.hpp"

#include "base/messages.hpp"
#include "runtime/plan/registry.hpp"

namespace weir {
namespace {

/// A depth-first walk from the first module.
class Walk {
 public:
  explicit Walk(const Graph& graph) : graph_{graph} {}

  Result<> visit(const Edge& arrival) {
    const auto again =
        std::find_if(path_.begin(), path_.end(), [&](const Edge& edge) { return edge.to == arrival.to; });
    if (again != path_.end()) return cycle({again, path_.end()}, arrival);
    if (reached(arrival.to)) return {};
    path_.push_back(arrival);
    for (const Edge& edge : graph_[arrival.to].edges) WEIR_TRY(visit(edge));
    path_.pop_back();
    order_.insert(order_.begin(), arrival.to);
    return {};
  }

  [[nodiscard]] bool reached(size_t vertex) const { return std::count(order_.begin(), order_.end(), vertex) != 0; }
  /// Every module comes after those that send it requests.
  [[nodiscard]] const std::vector<size_t>& order() const { return order_; }

 private:
  [[nodiscard]] Failure cycle(std::span<const Edge> loop, const Edge& closing) const {
    // The error points at a `next` key, since that is what the user has to change.
    const Edge* blamed = &closing;
    for (const Edge& edge : loop.subspan(1)) blamed = !closing.is_written && edge.is_written ? &edge : blamed;
    std::string names;
    for (const Edge& edge : loop) names += printable(graph_[edge.to].id.value) + " -> ";
    return bad_input(blamed->where, "the modules form a cycle: {}{}", names, printable(graph_[closing.to].id.value));
  }

  const Graph& graph_;
  std::vector<Edge> path_;
  std::vector<size_t> order_;
};

Result<> check_takes(const Vertex& receiver, Kind sent, const std::string& sender, Position where) {
  if ((receiver.type->takes | sent) == receiver.type->takes) return {};
  return bad_input(where, "module {} takes {} requests, but {} sends it {} requests", in_quotes(receiver.id.value),
                   kinds_text(receiver.type->takes), sender, kinds_text(sent));
}

Failure unreachable(const Graph& graph, size_t index) {
  const bool has_classifier = graph.front().type->hooks.role == Role::classifies;
  const Vertex& before = graph[index - 1];
  const char* cause =
      before.type->hooks.role == Role::driver ? " is a driver, which ends the stack," : " sends none on to it,";
  return bad_input(graph[index].where, "module {} is unreachable: {}{} and no `next` leads a request to it{}",
                   in_quotes(graph[index].id.value), in_quotes(before.id.value), cause,
                   has_classifier ? "; if a policy will, name it in the classifier's `routes`" : "");
}

}  // namespace

Result<size_t> find_vertex(const Graph& graph, const Located<std::string>& id) {
  for (size_t index = 0; index < graph.size(); ++index) {
    if (graph[index].id.value == id.value) return index;
  }
  std::vector<std::string> known;
  for (const Vertex& vertex : graph) known.push_back(vertex.id.value);
  return bad_input(id.where, "next: no module has the id {}{}", in_quotes(id.value), suggestion(id.value, known));
}

Result<std::vector<ModuleSet>> check_graph(const Graph& graph, const MountName& mount) {
  Walk walk{graph};
  WEIR_TRY(walk.visit({}));
  for (size_t index = 0; index < graph.size(); ++index) {
    if (!walk.reached(index)) return unreachable(graph, index);
  }

  std::vector<Kind> given(graph.size(), Kind::none);
  std::vector<ModuleSet> met(graph.size());
  given.front() = mount.kind;
  WEIR_TRY(check_takes(graph.front(), mount.kind, fmt::format("the mount {}", in_quotes(mount.text())),
                       graph.front().where));
  for (const size_t index : walk.order()) {
    const Vertex& sender = graph[index];
    const Kind sent = sender.type->emits == Kind::none ? given[index] : sender.type->emits;
    met[index].set(index);
    for (const Edge& edge : sender.edges) {
      const Vertex& receiver = graph[edge.to];
      WEIR_TRY(check_takes(receiver, sent, in_quotes(sender.id.value), edge.is_written ? edge.where : receiver.where));
      given[edge.to] = given[edge.to] | sent;
      met[edge.to] |= met[index];
    }
  }
  return met;
}

}  // namespace weir
