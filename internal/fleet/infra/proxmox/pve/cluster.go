package pve

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Resource is a VM, a container, a node or a storage. It may be some seconds behind.
type Resource struct {
	Type, Node, Status            string
	Name, Tags, Lock, Storage     Scalar
	VMID, Template, Shared        Scalar
	MaxCPU, MaxMem, MaxDisk, Pool Scalar
}

// VM is where the resource is.
func (r Resource) VM() VM { return VM{r.Node, r.VMID.Int()} }

// Tags splits the tags of a resource or a config.
func Tags(text Scalar) []string {
	return strings.FieldsFunc(strings.ToLower(string(text)), func(r rune) bool { return r == ';' || r == ',' || r == ' ' })
}

// Inventory has no VM that the token may not see, and does not say so.
type Inventory []Resource

// Inventory takes one call.
func (c *Client) Inventory(ctx context.Context) (Inventory, error) {
	all, err := call[Inventory](ctx, c, http.MethodGet, "/cluster/resources", nil)
	if err == nil && len(all) == 0 {
		err = errors.New("the inventory of Proxmox is empty, with not even a node")
	}
	return all, err
}

// Find returns the VM or container with an ID.
func (all Inventory) Find(id int) (Resource, bool) {
	text := Scalar(strconv.Itoa(id))
	if i := slices.IndexFunc(all, func(r Resource) bool { return r.VMID == text }); i >= 0 {
		return all[i], true
	}
	return Resource{}, false
}

// Where returns the resources of a type that keep holds for.
func (all Inventory) Where(kind string, keep func(Resource) bool) (kept []Resource) {
	for _, r := range all {
		if r.Type == kind && keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

// NextID reserves nothing.
func (c *Client) NextID(ctx context.Context) (int, error) {
	id, err := call[Scalar](ctx, c, http.MethodGet, "/cluster/nextid", nil)
	return id.Int(), err
}

// IsFree is the only proof that a VM is gone, as it needs no permission and covers all nodes.
func (c *Client) IsFree(ctx context.Context, id int) (bool, error) {
	answer, err := call[Scalar](ctx, c, http.MethodGet, "/cluster/nextid", url.Values{"vmid": {strconv.Itoa(id)}})
	if Says(err, "already exists") {
		return false, nil
	}
	return err == nil && answer.Int() == id, err
}

// Version is such as 9.1.3.
func (c *Client) Version(ctx context.Context) (string, error) {
	about, err := call[struct{ Version string }](ctx, c, http.MethodGet, "/version", nil)
	return about.Version, err
}

// Privileges returns the token's on a path.
func (c *Client) Privileges(ctx context.Context, path string) (names []string, err error) {
	byPath, err := call[map[string]map[string]Scalar](ctx, c, http.MethodGet, "/access/permissions", url.Values{"path": {path}})
	for name := range byPath[path] {
		names = append(names, name)
	}
	return names, err
}
