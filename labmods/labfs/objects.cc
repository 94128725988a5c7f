// Serves the files as a key-value store, for a kv:: stack that links here. A key is a path from the root, and its value
// is the contents of that regular file.
#include <dirent.h>
#include <unistd.h>

#include "operation.hpp"

namespace weir::labfs {
namespace {

/// Refuses keys such as `a//b` and `a/./b`, so that no two keys name the same path.
int check_path(std::string_view key) {
  if (const int error = kv::check_key(key); error != 0) return error;
  const std::string framed = '/' + std::string{key} + '/';
  for (const std::string_view odd : {"//", "/./", "/../"}) {
    if (framed.find(odd) != std::string::npos) return -EINVAL;
  }
  return 0;
}

}  // namespace

Task<int64_t> Operation::serve_as_store() {
  const files::Start root;
  Place place;
  if (request_.op == Op::read || request_.op == Op::stat) {
    LABFS_TRY(check_path(request_.path));
    const int64_t found = co_await walk(root, request_.path, Follow::always, place);
    if (found < 0 && found != -ENOTDIR) co_return found;
    if (found < 0 || place.node == nullptr || !S_ISREG(place.node->mode)) co_return -ENOENT;
    LABFS_TRY(may_access(*place.node, R_OK));
    co_return request_.op == Op::read ? plan_read(*place.node, request_.offset)
                                      : static_cast<int64_t>(place.node->size);
  }
  if (request_.op == Op::readdir) {
    size_t filled = 0;
    LABFS_TRY(co_await walk(root, "", Follow::always, place));
    const std::string no_path;
    const int64_t outcome = co_await list_objects(*place.node, no_path, filled);
    co_return filled > 0 ? static_cast<int64_t>(filled) : outcome;
  }
  if (request_.op != Op::write && request_.op != Op::unlink) co_return -EOPNOTSUPP;

  const kv::Changes changes{request_};
  LABFS_TRY(changes.error());
  for (const kv::Change& change : changes.all()) {
    // A file has nowhere to record the transforms that its bytes were written with.
    if (!change.form.is_plain() || change.action == kv::Change::Action::erase_onward) co_return -EOPNOTSUPP;
    LABFS_TRY(check_path(change.key));
    if (change.action == kv::Change::Action::put) {
      LABFS_TRY(co_await put_object(change.key, change.value));
      continue;
    }
    const int64_t erased = co_await erase_object(change.key);
    if (erased < 0 && (erased != -ENOENT || request_.op == Op::unlink)) co_return erased;
  }
  follow_up.syncs = (request_.flags & kv::flag::durable) != 0;
  co_return static_cast<int64_t>(request_.size.count);
}

/// Creates any missing parent directories.
Task<int64_t> Operation::put_object(std::string_view key, std::span<const std::byte> value) {
  const files::Start root;
  Place place;
  for (size_t end = 0; end != std::string_view::npos;) {
    end = key.find('/', end + 1);
    const bool is_directory = end != std::string_view::npos;
    LABFS_TRY(co_await walk(root, key.substr(0, end), Follow::always, place));
    if (place.node != nullptr) continue;
    LABFS_TRY(may_create(place, is_directory));
    place.node = &create(place, is_directory ? S_IFDIR | 0755 : S_IFREG | 0644);
  }
  if (!S_ISREG(place.node->mode)) co_return -EISDIR;
  LABFS_TRY(may_access(*place.node, W_OK));
  LABFS_TRY(co_await truncate(*place.node, 0));
  co_return co_await write(*place.node, 0, value);
}

Task<int64_t> Operation::erase_object(std::string_view key) {
  const files::Start root;
  Place place;
  const int64_t found = co_await walk(root, key, Follow::never, place);
  if (found < 0 && found != -ENOTDIR) co_return found;
  if (found < 0 || place.node == nullptr || !S_ISREG(place.node->mode)) co_return -ENOENT;
  LABFS_TRY(may_remove(place));
  unlink(place);
  co_return 0;
}

/// Returns -EOVERFLOW once the page is full. `path` is empty, or ends with a slash.
Task<int64_t> Operation::list_objects(Node& directory, const std::string& path, size_t& filled) {
  if (directory.is_damaged) co_return -EBADMSG;
  if (may_access(directory, R_OK | X_OK) != 0) co_return 0;
  LABFS_TRY(co_await volume_.load_children(next_, directory));
  const std::string_view prefix = request_.path;
  const std::string_view after = request_.target;
  std::vector<std::pair<std::string, Child>> wanted;
  for (const auto& [name, child] : *directory.children) {
    const bool is_directory = child.type == DT_DIR;
    std::string key = path + name + (is_directory ? "/" : "");
    if ((!is_directory && child.type != DT_REG) || key.size() > kv::longest_key) continue;
    if (!key.starts_with(prefix) && !(is_directory && prefix.starts_with(key))) continue;
    if (key > after || (is_directory && after.starts_with(key))) wanted.emplace_back(std::move(key), child);
  }
  std::ranges::sort(wanted, {}, &std::pair<std::string, Child>::first);
  for (const std::pair<std::string, Child>& each : wanted) {
    if (each.second.type == DT_REG) {
      if (!kv::add_to_page(request_.data, filled, each.first)) co_return -EOVERFLOW;
      continue;
    }
    Node* inner = nullptr;
    LABFS_TRY(co_await volume_.load(next_, each.second, inner));
    LABFS_TRY(co_await list_objects(*inner, each.first, filled));
  }
  co_return 0;
}

}  // namespace weir::labfs
