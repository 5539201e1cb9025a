package pve

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// VM says where one is. An ID is used again after its VM, so it is no identity.
type VM struct {
	Node string
	ID   int
}

func (v VM) path(below string) string {
	return fmt.Sprintf("/nodes/%s/qemu/%d%s", url.PathEscape(v.Node), v.ID, below)
}

// NotThere reports whether a node has no such VM. Another node may.
func NotThere(err error) bool {
	return Says(err, "does not exist", "unable to find configuration file")
}

// Config is a VM's by key, with the changes that wait for its next start. A key that is not set is missing.
type Config map[string]Scalar

// Config reads it.
func (c *Client) Config(ctx context.Context, v VM) (Config, error) {
	return call[Config](ctx, c, http.MethodGet, v.path("/config"), nil)
}

// Property reads one from a text such as "virtio=AA:BB,bridge=vmbr0". The name "" is for the first, if that has none.
func Property(text Scalar, name string) string {
	for part := range strings.SplitSeq(string(text), ",") {
		if key, value, named := strings.Cut(part, "="); named && key == name {
			return value
		} else if !named && name == "" {
			return part
		}
	}
	return ""
}

// CPUs counts those of all sockets.
func (c Config) CPUs() int { return max(1, c["cores"].Int()) * max(1, c["sockets"].Int()) }

// MemoryMiB is the most that the VM gets.
func (c Config) MemoryMiB() int {
	if given := Scalar(Property(c["memory"], "") + Property(c["memory"], "current")).Int(); given > 0 {
		return given
	}
	return 512
}

var driveKey = regexp.MustCompile(`^(scsi|virtio|sata|ide|efidisk|tpmstate)\d+$`)

// Drives lists the keys of those that have a volume, in order.
func (c Config) Drives() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c)), func(key string) bool { return !driveKey.MatchString(key) || c.Storage(key) == "" })
}

// Storage is that of a drive.
func (c Config) Storage(drive string) string {
	storage, _, found := strings.Cut(Property(c[drive], "")+Property(c[drive], "file"), ":")
	if !found {
		return ""
	}
	return storage
}

// BootDisk is the key of the first disk that the VM would boot from, and its size in bytes.
func (c Config) BootDisk() (key string, size int64) {
	for _, key := range slices.Concat(strings.Split(Property(c["boot"], "order"), ";"), []string{string(c["bootdisk"]), "scsi0", "virtio0", "sata0", "ide0"}) {
		if text := Property(c[key], "size"); text != "" && Property(c[key], "media") != "cdrom" && driveKey.MatchString(key) {
			unit := strings.IndexByte("KMGT", text[len(text)-1]) + 1
			number, _ := strconv.ParseFloat(strings.TrimRight(text, "KMGT"), 64)
			return key, int64(number * float64(int64(1)<<(10*unit)))
		}
	}
	return "", 0
}

var macAddress = regexp.MustCompile(`(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}`)

// MAC is that of the first network card.
func (c Config) MAC() string { return macAddress.FindString(string(c["net0"])) }

// EncodeKeys makes the value of sshkeys, which the form then encodes a second time.
func EncodeKeys(keys ...string) string {
	return strings.ReplaceAll(url.QueryEscape(strings.TrimSpace(strings.Join(keys, "\n"))+"\n"), "+", "%20")
}

// Configure fails if the config is no longer the one that was read. That ties a change to the check of ownership before it.
func (c *Client) Configure(ctx context.Context, v VM, read Config, changes url.Values) error {
	changes.Set("digest", string(read["digest"]))
	_, err := call[Scalar](ctx, c, http.MethodPut, v.path("/config"), changes)
	return err
}

// Resize grows a disk to a size, so it can be repeated. It is tied to a config as Configure is.
func (c *Client) Resize(ctx context.Context, v VM, read Config, disk string, gib int) error {
	return c.task(ctx, http.MethodPut, v.path("/resize"), url.Values{"disk": {disk}, "size": {fmt.Sprint(gib, "G")}, "digest": {string(read["digest"])}})
}

// Clone says how to copy a template.
type Clone struct {
	To                               VM
	Name, Description, Pool, Storage string
	Full                             bool
}

// Clone returns when the copy is whole.
func (c *Client) Clone(ctx context.Context, template VM, clone Clone) error {
	parameters := url.Values{"newid": {strconv.Itoa(clone.To.ID)}, "name": {clone.Name}, "description": {clone.Description}, "pool": {clone.Pool}, "storage": {clone.Storage}}
	maps.DeleteFunc(parameters, func(_ string, value []string) bool { return value[0] == "" })
	if clone.Full {
		parameters.Set("full", "1")
	}
	if clone.To.Node != template.Node {
		parameters.Set("target", clone.To.Node)
	}
	return c.task(ctx, http.MethodPost, template.path("/clone"), parameters)
}

// Status is how a VM stands now. While it runs, CPUs and MaxMem are what it was started with.
type Status struct {
	Status       string
	CPUs, MaxMem Scalar
}

// Status reads it.
func (c *Client) Status(ctx context.Context, v VM) (Status, error) {
	return call[Status](ctx, c, http.MethodGet, v.path("/status/current"), nil)
}

// Start is no error for a VM that runs.
func (c *Client) Start(ctx context.Context, v VM) error {
	if err := c.task(ctx, http.MethodPost, v.path("/status/start"), nil); !Says(err, "already running") {
		return err
	}
	return nil
}

// Shutdown cuts the power if the guest has not ended within three minutes.
func (c *Client) Shutdown(ctx context.Context, v VM) error {
	return c.task(ctx, http.MethodPost, v.path("/status/shutdown"), url.Values{"timeout": {"180"}, "forceStop": {"1"}})
}

// Stop cuts the power.
func (c *Client) Stop(ctx context.Context, v VM) error {
	return c.task(ctx, http.MethodPost, v.path("/status/stop"), nil)
}

// Destroy also takes the VM out of backup and replication jobs. A disk that it no longer refers to may be somebody's, and stays.
func (c *Client) Destroy(ctx context.Context, v VM) error {
	return c.task(ctx, http.MethodDelete, v.path(""), url.Values{"purge": {"1"}})
}

// Address asks the guest agent for the IPv4 address of the card with a MAC. It is not valid while there is none.
func (c *Client) Address(ctx context.Context, v VM, mac string) (netip.Addr, error) {
	answer, err := call[struct {
		Result []struct {
			MAC       string `json:"hardware-address"`
			Addresses []struct {
				Address string `json:"ip-address"`
			} `json:"ip-addresses"`
		}
	}](ctx, c, http.MethodGet, v.path("/agent/network-get-interfaces"), nil)
	for _, card := range answer.Result {
		for _, given := range card.Addresses {
			if address, _ := netip.ParseAddr(given.Address); strings.EqualFold(card.MAC, mac) && address.Is4() && address.IsGlobalUnicast() {
				return address, nil
			}
		}
	}
	return netip.Addr{}, err
}
