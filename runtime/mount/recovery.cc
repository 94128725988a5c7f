#include "runtime/mount/recovery.hpp"

#include "base/fields.hpp"
#include "base/json.hpp"
#include "base/numbers.hpp"
#include "base/unix_socket.hpp"
#include "runtime/mount/starter.hpp"
#include "runtime/mount/upgrade.hpp"

namespace weir {
namespace {

/// A stack of which nothing is known but its segments, which are taken for a Placeholder's if they are a store's.
PendingStack pending_from_shape(const std::filesystem::path& directory, StackId id) {
  PendingStack stack{{id}};
  if (const std::optional<std::string> path = store_path_in_shape(directory, id)) {
    stack.name = {Kind::file, stack.resolved_path = *path};
    stack.holds_files = true;
    if (has_sound_state(directory, id, {})) stack.existing = ExistingState{.is_placeholder = true};
  }
  return stack;
}

void add_from_journal(RuntimeContext& context, Starter& starter, StackId id, Result<Journal::Entry> entry) {
  PendingStack stack = pending_from_shape(context.directory, id);
  stack.has_run = true;
  const bool has_store_shape = stack.holds_files;
  if (entry) {
    static_cast<StackOutline&>(stack) = {.id = id, .layer = entry->layer, .resolved_path = stack.resolved_path};
    stack.read(parse_json(entry->settings.document).value_or(Value{}));
    stack.settings = std::move(entry->settings);
    const bool is_usable =
        (has_store_shape || !stack.holds_files) && has_sound_state(context.directory, id, entry->state.placement);
    stack.existing = is_usable ? std::optional{std::move(entry->state)} : std::nullopt;
  } else if (has_store_shape) {
    starter.note_failure(stack, {fmt::format("{}; `weir mount` its file again", entry.error().text())});
  } else {
    return context.log("cannot recover {}", entry.error().text());
  }
  if (const Result<> kept_out = starter.keep_clients_out(stack); !kept_out)
    context.notes.push_back(kept_out.error().text());
  context.stacks.add_pending(std::move(stack));
}

}  // namespace

Result<> Recorder::write() const {
  if (!context_.journal || context_.is_stopping) return {};
  Value record = Value::map({{"socket", abstract_name}, {"is_configured", is_configured}});
  Value& tokens = record.add("tokens", Value::map());
  for (const auto& [ids, token] : context_.tokens.all()) tokens.add(token, Value::list({ids.begin(), ids.end()}));
  Value& files = record.add("pending_files", Value::map());
  for (const PendingStack& stack : context_.stacks.pending) {
    if (!stack.file.empty()) files.add(id_text(stack.id), stack.file.native());
  }
  return context_.journal->write_runtime(std::move(record));
}

void Recorder::restore(const Value& record) {
  // Anybody may have taken the name meanwhile. Clients then find the daemon by its directory.
  if (const std::string& name = field_of(record, "socket").text; !name.empty() && listen_abstract(name))
    abstract_name = name;
  is_configured = field_of(record, "is_configured").text == "true";
  for (const Value& token : field_of(record, "tokens").items) {
    Warnings none;
    const auto credentials = Codec<TokenTable::Credentials>::read(token, none);
    if (credentials && credentials->size() >= 2) context_.tokens.add(*credentials, token.key);
  }
}

void Recorder::record() {
  const Result<> written = write();
  if (written || std::exchange(is_behind, true)) return;
  context_.notes.push_back(written.error().text());
  context_.wake();
}

void Recorder::poll(Instant now) {
  if (!is_behind) return;
  const bool has_stacks =
      std::ranges::all_of(context_.stacks.running(), [](auto& each) { return bool{each->record()}; });
  is_behind = !write() || !has_stacks;
  if (is_behind) context_.poll_by(now + 1s);
}

void recover_stacks(RuntimeContext& context, Recorder& recorder, Starter& starter) {
  const Value earlier = context.journal->read_runtime();
  if (earlier.is_null()) forget_libraries(context.directory);
  recorder.restore(earlier);
  context.notes = recover_libraries(context.directory);

  for (auto& [id, entry] : context.journal->read_stacks()) add_from_journal(context, starter, id, std::move(entry));
  for (const Value& file : field_of(earlier, "pending_files").items) {
    const uint64_t number = number_in(file.key);
    if (number == 0 || context.stacks.find_pending(file.key) != nullptr) continue;
    context.stacks.add_pending(pending_from_shape(context.directory, StackId{number})).file = file.text;
  }

  std::vector<StackId> all;
  std::vector<StackId> listed;
  for (const PendingStack& stack : context.stacks.pending) {
    note_stack_id(stack.id);
    all.push_back(stack.id);
    if (stack.has_segments()) listed.push_back(stack.id);
  }
  context.has_recovered = !all.empty();
  context.queues.keep_waiting(listed);
  for (const StackId id : context.names.is_stopped() ? context.names.listed() : std::vector<StackId>{}) {
    const std::optional<std::string> path = store_path_in_shape(context.directory, id);
    if (!path || std::ranges::count(all, id) > 0) continue;
    context.left_placeholders[id] = *path;
    all.push_back(id);
    listed.push_back(id);
  }
  context.names.open_with(listed);
  context.journal->remove_all_but(all);
  recorder.record();
  starter.start_expected();
}

}  // namespace weir
