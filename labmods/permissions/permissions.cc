#include <sys/stat.h>
#include <unistd.h>

#include <weir/files.hpp>
#include <weir/module.hpp>

namespace weir::labmods {

/// The kernel's rules for owners, groups and modes. Root may do anything; access lists are not read.
struct Permissions final : files::Guard {
  static constexpr auto name = "permissions";
  static constexpr auto help = "Checks each call against the owners and modes of a stack's own files";
  static constexpr auto takes = Kind::file;

  static Result<> configure(const NoOptions& /*options*/, Setup& setup) {
    setup.only_checks_modes();
    return {};
  }

  Verdict submit(Request& request, Context& /*context*/) const {
    request.guard = this;
    return forward();
  }

  static bool is_in_group(const Caller& caller, uint32_t group) {
    return caller.group == group || std::ranges::count(caller.other_groups, group) > 0;
  }
  static bool owns(const Caller& caller, const files::Status& file) {
    return caller.user == 0 || caller.user == file.user;
  }

  [[nodiscard]] int may_access(const Caller& caller, const files::Status& file, uint32_t wanted) const override {
    if (caller.user == 0) return (wanted & X_OK) == 0 || S_ISDIR(file.mode) || (file.mode & 0111U) != 0 ? 0 : -EACCES;
    const unsigned shift = caller.user == file.user ? 6 : (is_in_group(caller, file.group) ? 3 : 0);
    return (file.mode >> shift & wanted) == wanted ? 0 : -EACCES;
  }

  [[nodiscard]] int may_remove(const Caller& caller, const files::Status& directory,
                               const files::Status& file) const override {
    if (const int error = may_access(caller, directory, W_OK | X_OK); error != 0) return error;
    return (directory.mode & S_ISVTX) == 0 || owns(caller, directory) || owns(caller, file) ? 0 : -EPERM;
  }

  [[nodiscard]] int may_change(const Request& request, const files::Status& file, files::Call& call) const override {
    const Caller& caller = *request.caller;
    if (caller.user == 0) return 0;
    switch (request.op) {
      case Op::chmod:
        if (!is_in_group(caller, file.group)) call.mode &= ~uint32_t{S_ISGID};
        return owns(caller, file) ? 0 : -EPERM;
      case Op::chown: return may_give_away(caller, file, call) ? 0 : -EPERM;
      case Op::utime:
        if (owns(caller, file)) return 0;
        return call.first == files::time_now && call.second == files::time_now && call.option == 0
                   ? may_access(caller, file, W_OK)
                   : -EPERM;
      case Op::xattr: return may_use_attribute(request, file, static_cast<files::Attribute>(call.option));
      case Op::link:
        return owns(caller, file) || (S_ISREG(file.mode) && may_access(caller, file, R_OK | W_OK) == 0) ? 0 : -EPERM;
      case Op::mknod: return S_ISCHR(call.mode) || S_ISBLK(call.mode) ? -EPERM : 0;
      default: return -EPERM;
    }
  }

  static bool may_give_away(const Caller& caller, const files::Status& file, const files::Call& call) {
    if (call.user == files::id_unchanged && call.group == files::id_unchanged) return true;
    return owns(caller, file) && (call.user == files::id_unchanged || call.user == file.user) &&
           (call.group == files::id_unchanged || call.group == file.group || is_in_group(caller, call.group));
  }

  [[nodiscard]] int may_use_attribute(const Request& request, const files::Status& file,
                                      files::Attribute action) const {
    const bool reads = action == files::Attribute::get;
    if (action == files::Attribute::list || (reads && request.target.starts_with("security."))) return 0;
    if (!request.target.starts_with("user.")) return reads ? -ENODATA : -EPERM;
    return may_access(*request.caller, file, reads ? R_OK : W_OK);
  }
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Permissions)
