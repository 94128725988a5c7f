#include <unistd.h>

#include <weir/store.hpp>

#include "base/fields.hpp"
#include "base/install_tree.hpp"
#include "base/messages.hpp"
#include "base/yaml.hpp"
#include "tools/weir/output.hpp"
#include "tools/weir/run/image_holder.hpp"
#include "tools/weir/run/join.hpp"
#include "tools/weir/store/inspection.hpp"

namespace weir::cli {
namespace {

using client::Durability;
using client::Store;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr int no_such_key = 3;
constexpr size_t keys_in_a_page = 4096;

bool names_file(const std::string& name) { return name.find("::") >= name.find('/'); }

/// Opens the store that NAME means. A file's store that has an image is in a runtime that other commands can join.
class StoreOpener {
 public:
  explicit StoreOpener(std::string name) : name_{std::move(name)} {}
  StoreOpener(const StoreOpener&) = delete;
  ~StoreOpener() {
    if (runtime_ && runtime_->hold) runtime_->hold->leave();
  }

  /// The result must be destroyed before this opener.
  Result<Store> open() {
    if (names_file(name_) && !runtime_) WEIR_TRY(start());
    if (!runtime_) return Store{name_};
    return Store{client::Runtime{runtime_->address.directory.c_str()}, runtime_->stores.front().text()};
  }

  /// Joins the file's store if that is running. Otherwise returns its plan.
  Result<std::optional<Plan>> join(ImageUse use) {
    std::vector<LayeredPlan> plans;
    plans.push_back({WEIR_TRY(plan_stack_file(name_)), 0});
    if (plans.front().plan.mount.kind != Kind::key_value) return std::move(plans.front().plan);
    Joined joined = WEIR_TRY(join_running_stores(plans, use));
    if (plans.empty()) {
      runtime_ = std::move(joined.runtimes.front());
      return std::nullopt;
    }
    if (use == ImageUse::writes) opening_ = std::move(joined.opening);
    return std::move(plans.front().plan);
  }

 private:
  Result<> start() {
    std::optional<Plan> plan = WEIR_TRY(join(ImageUse::writes));
    const NamedLocks opening = std::move(opening_);
    if (!plan || plan->mount.kind != Kind::key_value || images_of(plan->document).empty()) return {};
    std::vector<LayeredPlan> plans;
    plans.push_back({std::move(*plan), 0});
    PrivateRuntime own =
        WEIR_TRY(start_private_runtime(std::move(plans), RunRecord::of_command({"weir", "kv", name_}), {}));
    runtime_ = {own.address, std::move(own.hold), own.stores};
    if (runtime_->hold) runtime_->hold->clear_arrivals();
    return {};
  }

  std::string name_;
  NamedLocks opening_;
  std::optional<JoinedRuntime> runtime_;
};

/// What follows the action and the stack's name.
struct Invocation {
  const Arguments& arguments;
  std::string stack;
  std::vector<std::string> words;
  StoreOpener& store;

  [[nodiscard]] std::string word(size_t index, const char* otherwise) const {
    return index < words.size() ? words[index] : otherwise;
  }
};

Result<File> open_file(const std::string& name, bool is_written) {
  if (name == "-") return File{is_written ? stdout : stdin, [](std::FILE* /*file*/) { return 0; }};
  File file{std::fopen(name.c_str(), is_written ? "we" : "re"), std::fclose};
  if (file) return file;
  return fail(system_failure("cannot open {}", in_quotes(name)).value().message,
              is_written ? Fault::failed : Fault::bad_input);
}

/// Passes the file to `take` a part at a time, for as long as `take` returns true.
template <class Take>
Result<> read_parts(std::FILE* file, const std::string& name, Take take) {
  std::string part((256_KiB).count, '\0');
  while (const size_t size = std::fread(part.data(), 1, part.size(), file)) {
    if (!take(std::string_view{part.data(), size})) break;
  }
  return std::ferror(file) == 0 ? Result<>{} : system_failure("cannot read {}", in_quotes(name));
}

template <class Visit>
Result<> for_each_key(const Store& store, const std::string& prefix, Visit visit) {
  for (std::string after;;) {
    const std::vector<std::string> page = store.list(prefix, after, keys_in_a_page);
    for (const std::string& key : page) WEIR_TRY(visit(key));
    if (page.size() < keys_in_a_page) return {};
    after = page.back();
  }
}

Result<int> missing(const Invocation& call) {
  say(fmt::format("there is no key {} in {}", in_quotes(call.words[0]), in_quotes(call.stack)));
  return no_such_key;
}

Result<int> flushed() {
  return std::fflush(stdout) == 0 && std::ferror(stdout) == 0 ? Result<int>{0}
                                                              : system_failure("cannot write the output");
}

Result<int> put(const Invocation& call) {
  const std::string name = call.word(1, "-");
  std::string value;
  const auto take = [&](std::string_view part) { return value.append(part).size() <= WEIR_LARGEST_VALUE; };
  const File file = WEIR_TRY(open_file(name, false));
  WEIR_TRY(read_parts(file.get(), name, take));
  if (value.size() > WEIR_LARGEST_VALUE) return bad_input({}, "a value has at most 64 MiB, and this one has more");
  WEIR_TRY(call.store.open()).put(call.words[0], value, Durability::power);
  return 0;
}

Result<int> get(const Invocation& call) {
  const auto quantity = [&](const std::string& option, uint64_t otherwise) -> Result<uint64_t> {
    if (call.arguments.value(option) == "0") return 0;
    return WEIR_TRY(call.arguments.value_or(option, Bytes{otherwise})).count;
  };
  const uint64_t offset = WEIR_TRY(quantity("--offset", 0));
  const uint64_t size = WEIR_TRY(quantity("--size", SIZE_MAX));
  const std::optional<std::string> value = WEIR_TRY(call.store.open()).get(call.words[0], offset, size);
  if (!value) return missing(call);
  std::fwrite(value->data(), 1, value->size(), stdout);
  return flushed();
}

Result<int> erase(const Invocation& call) {
  return WEIR_TRY(call.store.open()).erase(call.words[0], Durability::power) ? 0 : missing(call);
}

Result<int> list(const Invocation& call) {
  Value keys = Value::list();
  const Store store = WEIR_TRY(call.store.open());
  WEIR_TRY(for_each_key(store, call.word(0, ""), [&](const std::string& key) -> Result<> {
    if (call.arguments.has("--json")) {
      keys.items.emplace_back(key);
    } else {
      print(call.arguments.has("--null") ? key + '\0' : printable(key) + '\n');
    }
    return {};
  }));
  if (call.arguments.has("--json")) print_json(Value::map({{"keys", keys}}));
  return flushed();
}

Result<int> usage(const Invocation& call) {
  const weir_kv_space space = WEIR_TRY(call.store.open()).usage();
  if (call.arguments.has("--json")) {
    print_json(Value::map({{"keys", space.keys},
                           {"used", space.used},
                           {"capacity", space.capacity},
                           {"index_memory", space.index_memory}}));
  } else {
    print(fmt::format("{} keys use {} of {} bytes\n", space.keys, space.used, space.capacity));
  }
  return 0;
}

/// Adds all of a store's keys to an archive.
using KeySource = std::function<Result<>(ArchiveWriter&)>;

Result<> write_archive(const KeySource& source, const std::string& path, const std::string& name) {
  const File file = WEIR_TRY(open_file(path, true));
  ArchiveWriter archive{file.get(), name};
  WEIR_TRY(source(archive));
  WEIR_TRY(archive.finish());
  return path == "-" || ::fsync(::fileno(file.get())) == 0 || errno == EINVAL
             ? Result<>{}
             : system_failure("cannot write {}", in_quotes(name));
}

/// An earlier export stays until the new one is whole.
Result<> export_from(const Invocation& call, const KeySource& source) {
  namespace fs = std::filesystem;
  const std::string name = call.word(0, "-");
  std::error_code error;
  const fs::file_status earlier = fs::status(name, error);
  if (name == "-" || !fs::is_regular_file(earlier) || name.starts_with("/dev/std")) {
    return write_archive(source, name, call.word(0, "the output"));
  }
  const std::string target = fs::canonical(name);
  const std::string draft = target + ".part" + std::to_string(::getpid());
  const std::unique_ptr<const char, int (*)(const char*)> removal{draft.c_str(), ::unlink};
  WEIR_TRY(open_file(draft, true));
  fs::permissions(draft, earlier.permissions() | fs::perms::owner_write, error);
  WEIR_TRY(write_archive(source, draft, name));
  if (::rename(draft.c_str(), target.c_str()) != 0) return system_failure("cannot replace {}", in_quotes(name));
  return {};
}

Result<int> export_all(const Invocation& call) {
  if (std::optional<Plan> plan = names_file(call.stack) ? WEIR_TRY(call.store.join(ImageUse::reads)) : std::nullopt) {
    if (plan->mount.kind != Kind::key_value) {
      return bad_input({}, "{} is not a key-value stack", in_quotes(plan->mount.text()));
    }
    WEIR_TRY(read_unmounted(std::move(*plan), [&](LocalPort& stack) {
      return export_from(call, [&](ArchiveWriter& archive) { return export_keys(stack, archive); });
    }));
    return 0;
  }
  const Store live = WEIR_TRY(call.store.open());
  const std::optional<Store> snapshot = live.snapshot();
  if (!snapshot)
    say(fmt::format("warning: {} has no snapshots, so the export may mix older and newer values",
                    in_quotes(call.stack)));
  const Store& store = snapshot ? *snapshot : live;
  WEIR_TRY(export_from(call, [&](ArchiveWriter& archive) {
    return for_each_key(store, "", [&](const std::string& key) {
      const std::optional<std::string> value = store.get(key);
      return value ? archive.add(key, *value) : Result<>{};
    });
  }));
  return 0;
}

/// A misspelt path of an image must not look like an empty store.
std::optional<std::string> missing_image(const std::string& file) {
  const Value document = load_yaml(file).value_or(Value{});
  for (const std::string& device : images_of(document)) {
    if (::access(device.c_str(), F_OK) != 0 && errno == ENOENT) return device;
  }
  return std::nullopt;
}

/// The whole archive is checked first, so a bad one changes nothing.
Result<int> import_all(const Invocation& call) {
  const std::string name = call.word(0, "the input");
  File file = WEIR_TRY(open_file(call.word(0, "-"), false));
  if (std::ftell(file.get()) != 0) {
    File copy{std::tmpfile(), std::fclose};
    const auto keep = [&](std::string_view part) { return std::fwrite(part.data(), 1, part.size(), copy.get()) > 0; };
    if (copy) WEIR_TRY(read_parts(file.get(), name, keep));
    if (!copy || std::fflush(copy.get()) != 0 || std::ferror(copy.get()) != 0)
      return system_failure("cannot keep a copy of the input");
    file = std::move(copy);
  }
  std::rewind(file.get());
  WEIR_TRY(read_archive(file.get(), name, [](auto&&...) {}));
  std::rewind(file.get());

  const Store store = WEIR_TRY(call.store.open());
  client::Batch batch;
  size_t size = 0;
  const uint64_t count = WEIR_TRY(read_archive(file.get(), name, [&](std::string key, std::string value) {
    size += key.size() + value.size();
    batch.put(std::move(key), std::move(value));
    if (size < (256_KiB).count) return;
    store.apply(std::exchange(batch, {}));
    size = 0;
  }));
  store.apply(batch);
  store.sync();
  say(fmt::format("imported {} keys", count));
  return 0;
}

struct Action {
  const char* name;
  const char* operands;
  size_t least;
  size_t most;
  Result<int> (*run)(const Invocation& call);
};

constexpr std::array actions{
    Action{"put", "NAME KEY [FILE]", 1, 2, put},
    Action{"get", "NAME KEY", 1, 1, get},
    Action{"delete", "NAME KEY", 1, 1, erase},
    Action{"list", "NAME [PREFIX]", 0, 1, list},
    Action{"usage", "NAME", 0, 0, usage},
    Action{"export", "NAME [FILE]", 0, 1, export_all},
    Action{"import", "NAME [FILE]", 0, 1, import_all},
};

Result<int> use_store(const Arguments& arguments) {
  const std::string wanted = *arguments.value("ACTION");
  std::vector<std::string> known;
  for (const Action& action : actions) {
    if (known.emplace_back(action.name) != wanted) continue;
    std::string name = *arguments.value("NAME");
    const std::vector<std::string> words = arguments.values("WORD");
    if (words.size() < action.least || words.size() > action.most) {
      return bad_input({}, "write `weir kv {} {}`", wanted, action.operands);
    }
    if (names_file(name)) {
      name = WEIR_TRY(find_stack_file(name));
      if (const std::optional<std::string> image = missing_image(name)) {
        if (wanted == "export") return fail("there is no image {} to export", in_quotes(*image));
        say(fmt::format("there is no image {} yet, so the store is a new one", in_quotes(*image)));
      }
    }
    try {
      StoreOpener store{name};
      return action.run({arguments, name, words, store});
    } catch (const client::Error& error) {
      const bool is_usage = error.number == EINVAL || error.number == ENAMETOOLONG;
      return fail(error.what(), is_usage ? Fault::bad_input : Fault::failed);
    }
  }
  return bad_input({}, "unknown action {}{}", in_quotes(wanted), suggestion(wanted, known));
}

const Registration registration{{
    .name = "kv",
    .summary = "Put, get, delete, list, export or import the keys of a store",
    .example = "echo blue | weir kv put kv::/lab colour\nweir kv get kv::/lab colour\nweir kv list lab.yaml col\n"
               "weir kv export kv::/lab backup.kv",
    .options = {{"--offset", "SIZE", "Where in the value get starts"},
                {"--size", "SIZE", "The most that get prints"},
                {"--null", nullptr, "List keys as they are, each ended by a null byte"},
                json_option},
    .operands = {{"ACTION", "put, get, delete, list, usage, export or import", Operand::Count::one,
                  "put get delete list usage export import"},
                 {"NAME", "A mounted stack, or a stack file"},
                 {"WORD", "put: KEY [FILE]; get and delete: KEY; list: [PREFIX]; export and import: [FILE]",
                  Operand::Count::any}},
    .other_statuses = {{"3", "No such key"}},
    .run = use_store,
}};

}  // namespace
}  // namespace weir::cli
