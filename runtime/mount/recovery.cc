// Which stacks a daemon should have: those in a killed one's journal, or else those of its configuration folder.
#include <fmt/core.h>

#include <charconv>

#include "base/fields.hpp"
#include "base/json.hpp"
#include "base/unix_socket.hpp"
#include "base/yaml.hpp"
#include "runtime/mount/runtime_parts.hpp"
#include "runtime/mount/stack_environment.hpp"
#include "runtime/mount/upgrade.hpp"
#include "runtime/plan/allow.hpp"

namespace weir {
namespace {

/// A file stack is taken to hold its files unless it plainly passes calls on.
bool holds_files(const MountName& name, const Value& document) {
  const auto passes_on = [](const Value& module) {
    const Result<const ModuleType*> type = module.is_map() ? type_of(module) : fail("");
    return type && (*type)->hooks.role == Role::driver && (*type)->runs_inline;
  };
  return name.kind == Kind::file && std::ranges::none_of(field_of(document, "modules").items, passes_on);
}

Result<MountName> name_in(const Value& document) { return parse_mount_name(field_of(document, "mount").text); }

/// Reads what it can of a stack's document, which may not be valid.
void note_outline(PendingStack& stack, const Value& document) {
  const Result<MountName> name = name_in(document);
  if (!name) return;
  stack.name = *name;
  if (stack.resolved_path.empty()) stack.resolved_path = resolved_path_of(*name);
  stack.holds_files = holds_files(*name, document);
  stack.has_vfs = name->kind == Kind::file && field_of(document, "vfs").text == "true";
  Warnings none;
  Result<AllowOptions> allow =
      document.find("allow") != nullptr ? Codec<AllowOptions>::read(*document.find("allow"), none) : AllowOptions{};
  stack.allowed = allow ? resolve_allowed(*allow, none) : Allowed{.everyone = true, .users = {}, .groups = {}};
}

/// For a file that is not YAML: a document of its `mount:` line alone. If `passthrough` is named anywhere, of that too.
Value mount_line_of(const std::filesystem::path& file) {
  const std::string text = '\n' + read_document(file).value_or("");
  const size_t start = text.find("\nmount:");
  if (start == std::string::npos) return {};
  Value document = parse_yaml(text.substr(start, text.find('\n', start + 1) - start)).value_or(Value{});
  if (document.is_map() && text.find("passthrough") != std::string::npos) {
    document.set("modules", Value::list({Value::map({{"type", "passthrough"}})}));
  }
  return document;
}

/// The directory of the store that clients know by this id, if it is one.
std::optional<std::string> store_path_in_shape(const std::filesystem::path& directory, StackId id) {
  const Result<Segment> segment = Segment::open(directory / SegmentName{id, SegmentName::Part::shape}.text());
  if (!segment || segment->size() < sizeof(Shape)) return std::nullopt;
  const Shape& shape = segment->as<Shape>();
  if (shape.header.magic != segment_magic || shape.header.version != layout_version || !shape.holds_files ||
      size_t{shape.path.offset} + shape.path.count > segment->size()) {
    return std::nullopt;
  }
  return std::string{reinterpret_cast<const char*>(segment->data()) + shape.path.offset, shape.path.count};
}

}  // namespace

StackFile StackFile::read(const std::filesystem::path& file, const MountName& known_name,
                          const std::string& known_path) {
  Result<Value> document = load_yaml(file);
  Value outline = document ? *document : mount_line_of(file);
  Result<MountName> name = name_in(outline);
  if (document && name) {
    note_configured_store(file, holds_files(*name, outline) ? outline : Value{});
  } else if (Value last = last_configured_store(file); name_in(last) && (!name || *name == *name_in(last))) {
    name = name_in(last);
    outline = std::move(last);
  }
  std::string path = !name ? "" : (*name == known_name && !known_path.empty() ? known_path : resolved_path_of(*name));
  return {std::move(document), std::move(outline), std::move(path)};
}

void Runtime::Parts::expect_from_journal(StackId id, Result<Journal::Entry> entry) {
  const std::optional<std::string> path = store_path_in_shape(directory, id);
  PendingStack stack{.id = id, .resolved_path = path.value_or(""), .has_run = true};
  MountedStack::Remains remains{id, 0, {}, {}, true};
  if (entry) {
    note_outline(stack, parse_json(entry->settings.document).value_or(Value{}));
    stack.layer = entry->layer;
    stack.settings = std::move(entry->settings);
    remains = {id, entry->layer, std::move(entry->placement), std::move(entry->channels)};
  } else if (path) {
    stack.name = {Kind::file, *path};
    stack.holds_files = true;
    note_failure(stack, {fmt::format("{}; `weir mount` its file again", entry.error().text())}, {});
  } else {
    return notes.push_back(fmt::format("cannot take up {}", entry.error().text()));
  }
  if ((path || !stack.holds_files) && MountedStack::has_sound_state(directory, remains))
    stack.remains = std::move(remains);
  if (const Result<> kept_out = keep_clients_out(stack); !kept_out) notes.push_back(kept_out.error().text());
  add_pending(std::move(stack));
}

void Runtime::Parts::recover() {
  const Value earlier = journal->read_runtime();
  if (earlier.is_null()) forget_libraries(directory);
  // Anybody may have taken the name meanwhile. Clients then find the daemon by its directory.
  if (const std::string& name = field_of(earlier, "socket").text; !name.empty() && listen_abstract(name))
    abstract_name = name;
  is_configured = field_of(earlier, "is_configured").text == "true";
  for (const Value& token : field_of(earlier, "tokens").items) {
    Warnings none;
    const auto credentials = Codec<std::vector<uint32_t>>::read(token, none);
    if (credentials && credentials->size() >= 2) add_sponsor(*credentials, token.key);
  }
  notes = recover_libraries(directory);

  for (auto& [id, entry] : journal->read_stacks()) expect_from_journal(id, std::move(entry));
  for (const Value& file : field_of(earlier, "pending_files").items) {
    uint64_t number = 0;
    std::from_chars(file.key.data(), file.key.data() + file.key.size(), number);
    if (number == 0 || find_pending(file.key) != nullptr) continue;
    PendingStack& stack = add_pending({.id = StackId{number}, .file = file.text});
    if (const std::optional<std::string> path = store_path_in_shape(directory, stack.id)) {
      stack.name = {Kind::file, stack.resolved_path = *path};
      stack.holds_files = true;
      const MountedStack::Remains remains{stack.id, 0, {}, {}, true};
      if (MountedStack::has_sound_state(directory, remains)) stack.remains = remains;
    }
  }
  has_recovered = !pending.empty();

  std::vector<StackId> all;
  std::vector<StackId> listed;
  for (const PendingStack& stack : pending) {
    note_stack_id(stack.id);
    all.push_back(stack.id);
    if (stack.remains || stack.unnamed) listed.push_back(stack.id);
  }
  queues->keep_waiting(listed);
  for (const StackId id : names.is_stopped() ? names.listed() : std::vector<StackId>{}) {
    const std::optional<std::string> path = store_path_in_shape(directory, id);
    if (!path || std::ranges::count(all, id) > 0) continue;
    left_placeholders[id] = *path;
    all.push_back(id);
    listed.push_back(id);
  }
  names.keep_only(listed);
  journal->remove_all_but(all);
  record();
  start_expected();
}

void Runtime::Parts::remove_left_placeholders(std::string_view path) {
  std::erase_if(left_placeholders, [&](const auto& left) {
    if (!path.empty() && left.second != path) return false;
    names.remove(left.first);
    journal->remove_files_of(left.first);
    return true;
  });
}

void Runtime::configure(const std::vector<std::filesystem::path>& files) {
  if (parts_->is_configured || files.empty()) return parts_->remove_left_placeholders();
  for (const std::filesystem::path& file : files) {
    std::error_code unknown;
    PendingStack stack{.id = new_stack_id(), .file = std::filesystem::absolute(file, unknown)};
    // The journal may have it from a daemon that was killed before it could note that it had come this far.
    const Result<MountName> name = name_in(load_yaml(file).value_or(Value{}));
    if (name && parts_->has_recovered && (parts_->find(*name) || parts_->find_pending(name->text()) != nullptr))
      continue;
    parts_->add_pending(std::move(stack));
  }
  parts_->is_configured = true;
  parts_->record();
  parts_->start_expected();
  parts_->remove_left_placeholders();
}

Result<Draft::Planned> Runtime::Parts::plan_again(PendingStack& stack) {
  if (!stack.settings) return in_file(stack.file.native(), plan_from_file(stack));
  Draft draft{*stack.settings, Moment::now()};
  WEIR_TRY(leave_out_types_set_aside(draft));
  if (draft.is_edited() && stack.cause.empty()) {
    notes.push_back(fmt::format("{} goes on without the module that is set aside", printable(stack.name.text())));
  }
  draft.expire();
  return std::move(draft).plan(stack.remains ? stack.remains->channels : ChannelIds{});
}

Result<Draft::Planned> Runtime::Parts::plan_from_file(PendingStack& stack) {
  const StackFile file =
      stack.reading.valid() ? stack.reading.get() : StackFile::read(stack.file, stack.name, stack.resolved_path);
  PendingStack outline{.id = stack.id, .resolved_path = file.resolved_path};
  note_outline(outline, file.outline);
  Result<Plan> plan = file.document.and_then([](const Value& each) { return plan_stack(each); });
  if (plan) std::tie(outline.holds_files, outline.has_vfs) = std::pair{plan->holds_files, plan->has_vfs};

  if (!outline.name.path.empty()) {
    WEIR_TRY(check_is_free(outline));
    if ((stack.remains || stack.unnamed) && (outline.resolved_path != stack.resolved_path || !outline.holds_files)) {
      // The file no longer means a store at that path.
      names.remove(stack.id);
      journal->remove_files_of(stack.id);
      stack.remains.reset();
      stack.unnamed.reset();
    }
    if (outline.resolved_path != stack.resolved_path) stack.guard.reset();
    stack.name = outline.name;
    stack.resolved_path = outline.resolved_path;
    stack.allowed = outline.allowed;
    stack.holds_files = outline.holds_files;
    stack.has_vfs = outline.has_vfs;
  }
  if (!plan) return Failure{plan.error()};
  for (Error warning : stack.cause.empty() ? plan->warnings : Warnings{}) {
    warning.file = stack.file;
    notes.push_back(warning.text_as_warning());
  }
  Settings settings{.document = to_json(plan->document)};
  return Draft::Planned{std::move(settings), std::move(*plan)};
}

}  // namespace weir
