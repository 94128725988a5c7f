#include "runtime/plan/plan.hpp"

#include <climits>
#include <filesystem>
#include <weir/match.hpp>

#include "base/fields.hpp"
#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "runtime/plan/allow.hpp"
#include "runtime/plan/channel_table.hpp"
#include "runtime/plan/library.hpp"
#include "runtime/plan/registry.hpp"

namespace weir {
namespace {

constexpr uint32_t file_version = 1;
constexpr size_t max_id_bytes = 200;
constexpr Bytes most_shared = 512_MiB;

/// A stack file without its modules, which may be large and are read where they lie.
struct StackHeader {
  uint32_t version = file_version;
  Located<std::string> mount;
  std::optional<Located<Execution>> execution;
  AllowOptions allow;
  std::optional<Located<bool>> vfs;
  std::optional<Located<std::string>> backing;
  Value modules;

  static constexpr auto fields = std::tuple{
      field("version", &StackHeader::version, "The version of the file's format"),
      required_field("mount", &StackHeader::mount, "Where the stack is in the namespace"),
      field("execution", &StackHeader::execution, "Where its modules run"),
      field("allow", &StackHeader::allow, "Who may use it besides the daemon's user and root"),
      field(
          "vfs", &StackHeader::vfs,
          "Whether it is also mounted through FUSE, for every process; by default only `weir run` mounts a file store"),
      field("backing", &StackHeader::backing, "The directory that `vfs` serves, if the stack ends in passthrough"),
      required_field("modules", &StackHeader::modules, "The modules, in the order that a request visits them"),
  };
};

Result<StackHeader> read_header(const Value& document, Warnings& warnings) {
  if (!document.is_map()) return detail::expected(document, R"(a stack, with the keys "mount" and "modules")");
  // The version is checked first, because a later version may have keys that this Weir does not know.
  if (const Value* version = document.find("version")) {
    if (WEIR_TRY(Codec<uint32_t>::read(*version, warnings)) != file_version) {
      return bad_input(version->where, "this Weir reads stack files of version {}, not {}", file_version,
                       printable(version->text));
    }
  }
  Value header = Value::map();
  header.where = document.where;
  for (const Value& entry : document.items) header.add(entry.key, entry.key == "modules" ? Value{} : entry);
  return Codec<StackHeader>::read(header, warnings);
}

/// The keys of a module that belong to its stack. The others are its options.
bool is_placement_key(std::string_view key) { return key == "type" || key == "id" || key == "next"; }

Result<Located<std::string>> read_name(const Value& value) {
  Warnings none;
  return Codec<Located<std::string>>::read(value, none);
}

Failure missing_type(const Value& module) {
  const std::array<std::string, 1> type{"type"};
  for (const Value& entry : module.items) {
    if (closest_word(entry.key, type) != nullptr) {
      return bad_input(entry.key_where, "unknown key {}{}", in_quotes(entry.key), suggestion(entry.key, type));
    }
  }
  return detail::missing_key(module, "type");
}

Result<Vertex> read_vertex(const Value& module) {
  if (!module.is_map()) return detail::expected(module, "a module such as {type: passthrough}");
  const Value* type = module.find("type");
  if (type == nullptr) return missing_type(module);
  const Value* id = module.find("id");
  Vertex vertex{.id = WEIR_TRY(read_name(id != nullptr ? *id : *type)), .where = module.where};
  vertex.type = WEIR_TRY(read_name(*type).and_then(find_module_type));
  if (vertex.id.value.empty() || vertex.id.value.size() > max_id_bytes) {
    return bad_input(vertex.id.where, "an id has 1 to {} bytes", max_id_bytes);
  }
  return vertex;
}

Result<Graph> read_vertices(const Value& modules) {
  if (!modules.is_list()) return detail::expected(modules, "a list of modules");
  if (modules.items.empty()) return bad_input(modules.where, "a stack needs a module, such as {type: passthrough}");
  if (modules.items.size() > max_modules) {
    return bad_input(modules.items[max_modules].where, "a stack has at most {} modules", max_modules);
  }
  Graph graph;
  for (const Value& module : modules.items) {
    Vertex vertex = WEIR_TRY(read_vertex(module));
    if (const auto first = find_vertex(graph, vertex.id)) {
      const uint32_t line = graph[*first].id.where.line;
      return bad_input(vertex.id.where, "duplicate id {}{}; give each module an `id` of its own",
                       in_quotes(vertex.id.value), line == 0 ? "" : fmt::format(", first used on line {}", line));
    }
    graph.push_back(std::move(vertex));
  }
  return graph;
}

/// Unknown keys are caught here, and not by the module, so that a misspelt `id` or `next` gets a suggestion too. The
/// options are moved out of `module`.
Result<Value> options_of(Value& module, const ModuleType& type) {
  OptionInfo known = type.describe();
  for (const char* key : {"type", "id", "next"}) known.within.push_back({.name = key});
  Value options = Value::map();
  options.where = module.where;
  for (Value& entry : module.items) {
    const auto is_named = [&](const OptionInfo& option) { return option.name == entry.key; };
    if (known.form == OptionInfo::Form::record && std::none_of(known.within.begin(), known.within.end(), is_named)) {
      return detail::unknown_key(entry, known);
    }
    if (!is_placement_key(entry.key)) options.items.push_back(std::exchange(entry, {}));
  }
  return options;
}

std::string without_links(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::path resolved = std::filesystem::weakly_canonical(path, error);
  if (error) resolved = path.lexically_normal();
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

/// Configures one module, and notes in the graph where it sends requests.
class ModuleSetup final : public Setup {
 public:
  ModuleSetup(Plan& plan, Graph& graph, ChannelTable& channels, size_t index)
      : plan_{plan}, graph_{graph}, channels_{channels}, index_{index}, vertex_{graph[index]} {}

  Result<PlannedModule> configure(Value& module, std::time_t time) {
    Value options = WEIR_TRY(options_of(module, *vertex_.type));
    auto timetables = WEIR_TRY(resolve_timetables(options, vertex_.type->describe(), time));
    for (const TimedOption& each : timetables)
      plan_.next_slot = std::min(plan_.next_slot, each.timetable.next_slot(time));
    auto instance = vertex_.type->configure(options, *this);
    if (!instance) {
      if (instance.error().where.line == 0) instance.error().where = module.where;
      return Failure{std::move(instance.error())};
    }
    if (data_.size() > UINT32_MAX) return bad_input(module.where, "the module's options take more than 4 GiB");
    const uint64_t shared_size = vertex_.type->shared_size + reserved_.count;
    if (shared_size > most_shared.count)
      return bad_input(module.where, "a module has at most 512 MiB of shared memory");
    plan_.needs = plan_.needs | vertex_.type->needs;
    const ModuleIndex next = WEIR_TRY(default_next(module.find("next")));
    return PlannedModule{vertex_.id.value,
                         vertex_.type,
                         std::move(*instance),
                         std::move(data_),
                         next,
                         std::move(timetables),
                         remembers_the_rest_,
                         static_cast<uint32_t>(shared_size),
                         only_checks_modes_};
  }

  Result<ChannelId> feed_channel(const Located<std::string>& name) override { return channels_.feed(name, index_); }
  Result<ChannelId> use_channel(const Located<std::string>& name) override {
    const std::optional<MadeFrom> origin = channels_.origin_of(name.value);
    if (!origin || vertex_.type->hooks.role != Role::limits) return channels_.use(name, index_);
    plan_.made_with_options.emplace(name.value, *origin);
    return channels_.use({origin->parent, name.where}, index_);
  }
  void make_channels_on_demand() override { plan_.makes_channels_on_demand = true; }
  void never_falls_through() override { falls_through_ = false; }
  void reads_thread() override { plan_.reads_thread = true; }
  void reads_data() override { plan_.reads_data = true; }
  void holds_files() override { plan_.holds_files = plan_.mount.kind == Kind::file; }
  void remembers_the_rest() override { remembers_the_rest_ = true; }
  void only_checks_modes() override { only_checks_modes_ = true; }
  void shares_cache(std::optional<Bytes> size, const Located<bool>& is_for_all_allowed) override {
    if (plan_.shared_cache || !includes(vertex_.type->takes, plan_.mount.kind)) return;
    const auto earlier = static_cast<size_t>(std::ranges::count_if(plan_.modules, &PlannedModule::only_checks_modes));
    if (earlier > 0 && is_for_all_allowed.value) {
      warn(is_for_all_allowed.where,
           "users who share the cache could pass `permissions`, so it is not shared with them");
    }
    plan_.shared_cache = {size, is_for_all_allowed.value && earlier == 0, earlier > 0,
                          earlier == index_ && size != 0_B};
  }
  void reserve(Bytes size) override { reserved_ += std::min(size, most_shared + 1_B); }

  Result<std::string> resolve(const Located<std::string>& path) override {
    if (!path.value.starts_with('/') || path.value.find('\0') != std::string::npos || path.value.size() >= PATH_MAX) {
      return bad_input(path.where, "{} is not an absolute path", in_quotes(path.value));
    }
    return without_links(path.value);
  }
  void expect_paths_in(const Located<std::string>& directory) override {
    const std::string own = without_links(directory.value) + '/';
    const std::string mount = without_links(plan_.mount.path) + '/';
    if (own.starts_with(mount) || mount.starts_with(own) || own == "//" || mount == "//") return;
    warn(directory.where, fmt::format("{} lies outside {}, so no call under it reaches this stack",
                                      in_quotes(directory.value), in_quotes(plan_.mount.text())));
  }

  std::string mount_point() override { return without_links(plan_.mount.path); }

  Result<ModuleIndex> edge_to(const Located<std::string>& id) override {
    return connect({.to = WEIR_TRY(find_vertex(graph_, id)), .where = id.where, .is_written = true});
  }

  void warn(Position where, std::string message) override {
    plan_.warnings.push_back({std::move(message), Fault::bad_input, where.line == 0 ? vertex_.where : where});
  }

 private:
  uint32_t store_bytes(std::span<const std::byte> bytes) override {
    const size_t offset = (data_.size() + 7) / 8 * 8;
    data_.resize(offset);
    data_.insert(data_.end(), bytes.begin(), bytes.end());
    return static_cast<uint32_t>(offset);
  }

  ModuleIndex connect(const Edge& edge) {
    const auto is_same = [&](const Edge& other) { return other.to == edge.to; };
    if (std::none_of(vertex_.edges.begin(), vertex_.edges.end(), is_same)) vertex_.edges.push_back(edge);
    return static_cast<ModuleIndex>(edge.to);
  }

  Result<ModuleIndex> default_next(const Value* written) {
    if (vertex_.type->hooks.role == Role::driver) {
      if (written == nullptr) return no_module;
      return bad_input(written->key_where, "{} is a driver, so it has no `next`", in_quotes(vertex_.id.value));
    }
    Edge edge{.to = index_ + 1, .where = vertex_.where};
    if (written != nullptr) {
      const Located<std::string> id = WEIR_TRY(read_name(*written));
      edge = {.to = WEIR_TRY(find_vertex(graph_, id)), .where = id.where, .is_written = true};
    }
    if (!falls_through_) return no_module;
    if (edge.to < graph_.size()) return connect(edge);
    return bad_input(vertex_.where, "the stack ends at {}, which is not a driver{}", in_quotes(vertex_.id.value),
                     plan_.mount.kind == Kind::file ? "; add {type: passthrough} after it" : "");
  }

  Plan& plan_;
  const Graph& graph_;
  ChannelTable& channels_;
  size_t index_;
  Vertex& vertex_;
  std::vector<std::byte> data_;
  bool falls_through_ = true;
  bool remembers_the_rest_ = false;
  bool only_checks_modes_ = false;
  Bytes reserved_{};
};

Result<Execution> choose_execution(const std::optional<Located<Execution>>& written, const Graph& graph) {
  const auto queued =
      std::find_if(graph.begin(), graph.end(), [](const Vertex& each) { return !each.type->runs_inline; });
  if (!written) return queued == graph.end() ? Execution::in_caller : Execution::queued;
  if (written->value == Execution::in_caller && queued != graph.end()) {
    return bad_input(written->where, "module {} cannot run inline{}; write `execution: queued`",
                     in_quotes(queued->id.value),
                     runs_unstarted(*queued->type) ? ", since it was not built with weir_add_module(… INLINE)" : "");
  }
  return written->value;
}

/// Requests from the kernel arrive in the daemon, so such a stack is queued.
Result<> plan_vfs(Plan& plan, StackHeader& header) {
  plan.has_vfs = header.vfs && header.vfs->value;
  plan.refuses_vfs = header.vfs && !header.vfs->value;
  if (!plan.has_vfs) {
    header.vfs.reset();
    return header.backing ? bad_input(header.backing->where, "`backing` needs `vfs: true`") : Result<>{};
  }
  const Position where = header.vfs->where;
  if (plan.mount.kind != Kind::file) return bad_input(where, "only an fs:: stack can have `vfs: true`");
  if (header.execution && header.execution->value == Execution::in_caller) {
    return bad_input(header.execution->where, "a stack with `vfs: true` cannot run inline");
  }
  plan.execution = Execution::queued;
  if (!header.backing) {
    return plan.holds_files ? Result<>{} : bad_input(where, "`vfs: true` needs `backing: DIR`, where the files are");
  }
  if (plan.holds_files) return bad_input(header.backing->where, "this stack holds its files, so it has no `backing`");
  plan.backing = header.backing->value;
  if (plan.backing.starts_with('/') && plan.backing.find('\0') == std::string::npos) return {};
  return bad_input(header.backing->where, "`backing` needs an absolute path, since a daemon opens it");
}

/// Only a program's own call can be made elsewhere.
Result<> check_redirects(const Plan& plan, const Graph& graph) {
  const auto redirects = [](const Vertex& each) { return includes(each.type->needs, Needs::redirects); };
  const auto first = std::ranges::find_if(graph, redirects);
  if (first == graph.end() || !(plan.has_vfs || plan.holds_files)) return {};
  return bad_input(first->where, "module {} redirects calls, which {}", in_quotes(first->id.value),
                   plan.holds_files ? "a stack that holds its own files cannot do"
                                    : "a stack with `vfs: true` cannot do; `backing` says where its files are");
}

/// Only a door in or beside the program can hand it a copy.
Result<> check_copies(const Plan& plan, const Graph& graph) {
  const auto copies = [](const Vertex& each) { return includes(each.type->needs, Needs::copies); };
  const auto first = std::ranges::find_if(graph, copies);
  if (first == graph.end() || plan.execution == Execution::in_caller) return {};
  return bad_input(
      first->where,
      "module {} needs an inline stack, and this one is queued; give what must be queued a stack of its own",
      in_quotes(first->id.value));
}

Value normal_form(const Plan& plan, StackHeader header) {
  header.mount = {plan.mount.text()};
  header.execution = {plan.execution};
  Value document = Codec<StackHeader>::write(header);
  if (header.allow.user.empty() && header.allow.group.empty()) document.erase("allow");
  Value& modules = document.add("modules", Value::list());
  for (const PlannedModule& module : plan.modules) {
    // After this entry is added, the list's size is the index of the module that follows by default.
    Value& entry = modules.items.emplace_back(Value::map({{"id", module.id}, {"type", module.type->hooks.name}}));
    const auto next = static_cast<size_t>(module.next);
    if (module.next != no_module && next != modules.items.size()) entry.add("next", plan.modules[next].id);
    Value options = module.instance->options();
    for (const auto& [path, timetable] : module.timetables) option_at(options, path).text = timetable.text();
    std::move(options.items.begin(), options.items.end(), std::back_inserter(entry.items));
  }
  return document;
}

/// Runs before any module is configured, so that the order of rules and modules does not decide what a name means.
void note_parents(const Value& modules, const Graph& graph, ChannelTable& channels) {
  for (size_t index = 0; index < graph.size(); ++index) {
    if (graph[index].type->hooks.role != Role::classifies) continue;
    for (const auto& [name, per] : per_channels_of(field_of(modules.items[index], "rules")))
      channels.note_parent(name, per);
  }
}

}  // namespace

OptionInfo describe_stack_file() { return Codec<StackHeader>::describe(); }

Result<Plan> plan_stack_file(const std::string& file) {
  Value document = WEIR_TRY(load_yaml(file));
  return in_file(file, plan_stack(std::move(document)));
}

Result<Plan> plan_stack(Value document, const ChannelIds& earlier, std::time_t time,
                        std::span<const std::string> kept) {
  Plan plan;
  StackHeader header = WEIR_TRY(read_header(document, plan.warnings));
  auto mount = parse_mount_name(header.mount.value);
  if (!mount) return bad_input(header.mount.where, mount.error().message);
  plan.mount = std::move(*mount);
  plan.allowed = resolve_allowed(header.allow, plan.warnings);

  Value& modules = *document.find("modules");
  Graph graph = WEIR_TRY(read_vertices(modules));
  ChannelTable channels{earlier};
  note_parents(modules, graph, channels);
  for (size_t index = 0; index < graph.size(); ++index) {
    plan.modules.push_back(WEIR_TRY(ModuleSetup{plan, graph, channels, index}.configure(modules.items[index], time)));
  }
  channels.warn_of_unfed(WEIR_TRY(check_graph(graph, plan.mount)), plan.warnings);
  plan.kept_channels = channels.keep(kept);
  plan.channels = channels.ids();
  plan.execution = WEIR_TRY(choose_execution(header.execution, graph));
  WEIR_TRY(plan_vfs(plan, header));
  WEIR_TRY(check_redirects(plan, graph));
  WEIR_TRY(check_copies(plan, graph));
  plan.has_engine = plan.execution == Execution::queued ||
                    std::ranges::any_of(graph, [](const Vertex& each) { return !inline_code_of(*each.type).empty(); });
  plan.document = normal_form(plan, std::move(header));
  sort_and_shorten(plan.warnings);
  return plan;
}

}  // namespace weir
