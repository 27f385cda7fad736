package users

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"nomad-driver-elastic/internal/core/jobspec"
	"nomad-driver-elastic/internal/host/sandbox"
)

// AnyNamespace names the block for the namespaces that have none of their own.
const AnyNamespace = "*"

// Policy is what the plugin's config says of users.
type Policy struct {
	DefaultUser string `json:"default_user"`
	AllowRoot   bool   `json:"allow_root"`
	// Without any Namespaces, a task may name any user.
	Namespaces []Namespace `json:"namespace"`
}

// Namespace is one namespace block.
type Namespace struct {
	Name string `json:"name"`
	// Users holds names, numbers and ranges such as "2000-2999".
	Users       []string `json:"users"`
	DefaultUser string   `json:"default_user"`
}

var idRange = regexp.MustCompile(`^(\d+) *- *(\d+)$`)

// Check tidies the blocks, and says what is wrong with them.
func (p *Policy) Check() error {
	seen := map[string]bool{}
	for i := range p.Namespaces {
		block := &p.Namespaces[i]
		block.Name, block.DefaultUser = strings.TrimSpace(block.Name), strings.TrimSpace(block.DefaultUser)
		switch {
		case block.Name == "" || block.Name != AnyNamespace && strings.Contains(block.Name, "*"):
			return fmt.Errorf(`namespace.name = %q: want the name of one namespace, or "*" for all the others`, block.Name)
		case seen[block.Name]:
			return fmt.Errorf("namespace.name = %q: another block has that name", block.Name)
		}
		seen[block.Name] = true
		for k, entry := range block.Users {
			block.Users[k] = strings.TrimSpace(entry)
			first, last, isNumbers := numbers(block.Users[k])
			if block.Users[k] == "" || strings.ContainsAny(entry, ",*:") || idRange.MatchString(block.Users[k]) && (!isNumbers || first > last) {
				return fmt.Errorf(`namespace %q: users holds %q: want one name, one number, or a range such as "2000-2999"`, block.Name, entry)
			}
		}
	}
	return nil
}

func numbers(entry string) (first, last uint32, ok bool) {
	bounds := []string{entry, entry, entry}
	if match := idRange.FindStringSubmatch(entry); match != nil {
		bounds = match
	}
	first, firstErr := parseID(bounds[1])
	last, lastErr := parseID(bounds[2])
	return first, last, firstErr == nil && lastErr == nil
}

func (p Policy) blockOf(namespace string) Namespace {
	for _, name := range []string{namespace, AnyNamespace} {
		if at := slices.IndexFunc(p.Namespaces, func(block Namespace) bool { return block.Name == name }); at >= 0 {
			return p.Namespaces[at]
		}
	}
	return Namespace{}
}

// DefaultOf returns the user of a namespace's tasks that name none.
func (p Policy) DefaultOf(namespace string) string {
	return cmp.Or(p.blockOf(namespace).DefaultUser, p.DefaultUser)
}

// Task is what the choice of a user depends on.
type Task struct{ Namespace, Job, User string }

// Resolve picks a task's user. claimsDir remembers which job has which user of its own. A process that is
// not root cannot change its user, so there the answer is always its own.
func (p Policy) Resolve(task Task, claimsDir string) (u sandbox.User, err error) {
	if os.Geteuid() != 0 {
		return Current(), nil
	}
	field, name := "user", strings.TrimSpace(task.User)
	if name == "" {
		field, name = "default_user", p.DefaultOf(task.Namespace)
	}
	if name == jobspec.OwnUser {
		u, err = claimOwn(claimsDir, task.Namespace, task.Job)
	} else if u, err = lookUp(name); err == nil {
		err = p.permit(task.Namespace, name, u)
	}
	if err != nil {
		return sandbox.User{}, fmt.Errorf("%s %q: %w", field, name, err)
	}
	return u, nil
}

func (p Policy) permit(namespace, name string, u sandbox.User) error {
	allowed := append(slices.Clone(p.blockOf(namespace).Users), p.DefaultOf(namespace))
	names := func(entry string) bool {
		if first, last, ok := numbers(entry); ok {
			return first <= u.UID && u.UID <= last
		}
		// A directory may know one account by several names.
		return entry == u.Name || entry == name
	}
	switch {
	case u.UID == 0 && !p.AllowRoot:
		return errors.New("workers run as root only with allow_root = true in the plugin's config")
	case isOwnID(u.UID):
		return fmt.Errorf("that number is kept for jobs with user = %q", jobspec.OwnUser)
	case len(p.Namespaces) > 0 && !slices.ContainsFunc(allowed, names):
		choices := slices.Compact(slices.Sorted(slices.Values(append(allowed, jobspec.OwnUser))))
		return fmt.Errorf("the plugin's config lets namespace %q use only %s", namespace, strings.Join(choices, ", "))
	}
	return nil
}
