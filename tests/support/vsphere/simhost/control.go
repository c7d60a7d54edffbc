package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"reflect"

	"github.com/vmware/govmomi"
	"github.com/vmware/govmomi/event"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// control takes the test's orders: POST /ORDER with the fields of an order as JSON.
type control struct {
	front *front
	admin *govmomi.Client
}

type order struct {
	rule
	VM    string
	Value string
}

func (c *control) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var o order
	must(json.NewDecoder(r.Body).Decode(&o))
	name := path.Base(r.URL.Path)
	result, known := c.steer(name, o)
	if !known {
		c.administer(r.Context(), name, o)
	}
	must(json.NewEncoder(w).Encode(result))
}

// steer reads or sets what the API does not offer.
func (c *control) steer(name string, o order) (result any, known bool) {
	f := c.front
	f.Lock()
	defer f.Unlock()
	switch name {
	case "vms":
		result = describeVMs()
	case "calls":
		result = append([]string{}, f.calls...)
	case "needed-privileges":
		result = f.needed
	case "add-vapp-config":
		findVM(o.VM).Config.VAppConfig = &types.VmConfigInfo{OvfEnvironmentTransport: []string{"com.vmware.guestInfo"}}
	case "disk-files":
		result = diskFiles()
	case "script":
		f.rules = append(f.rules, &o.rule)
	case "clear-script":
		f.rules = nil
	case "password":
		f.password = o.Value
	case "connection":
		state := types.VirtualMachineConnectionState(o.Value)
		simulator.Map.Update(findVM(o.VM), []types.PropertyChange{{Name: "runtime.connectionState", Val: state}})
	case "ha-protected":
		state := types.VirtualMachineRuntimeInfoDasProtectionState{DasProtected: o.Value == "true"}
		simulator.Map.Update(findVM(o.VM), []types.PropertyChange{{Name: "runtime.dasVmProtection", Val: state}})
	case "clean-power-off":
		simulator.Map.Update(findVM(o.VM), []types.PropertyChange{{Name: "runtime.cleanPowerOff", Val: o.Value == "true"}})
	case "instance-uuid":
		simulator.Map.Update(findVM(o.VM), []types.PropertyChange{{Name: "config.instanceUuid", Val: o.Value}})
	case "bios-uuid":
		simulator.Map.Update(findVM(o.VM), []types.PropertyChange{{Name: "config.uuid", Val: o.Value}})
	default:
		return nil, false
	}
	return result, true
}

// administer does what a person would, through the API as the user "admin".
func (c *control) administer(ctx context.Context, name string, o order) {
	switch name {
	case "expire-sessions":
		var manager mo.SessionManager
		must(c.admin.RetrieveOne(ctx, *c.admin.ServiceContent.SessionManager, []string{"sessionList"}, &manager))
		for _, session := range manager.SessionList {
			if session.UserName == user {
				must(c.admin.SessionManager.TerminateSession(ctx, []string{session.Key}))
			}
		}
	case "release-clones":
		c.releaseClones(ctx, o.Fault)
	default:
		c.administerVM(ctx, name, findVM(o.VM), o.Value)
	}
}

func (c *control) administerVM(ctx context.Context, name string, state *simulator.VirtualMachine, value string) {
	vm := object.NewVirtualMachine(c.admin.Client, state.Self)
	folder := object.NewFolder(c.admin.Client, *state.Parent)
	wait := func(task *object.Task, err error) {
		must(err)
		must(task.Wait(ctx))
	}
	switch name {
	case "power-off":
		wait(vm.PowerOff(ctx))
	case "power-on":
		wait(vm.PowerOn(ctx))
	case "suspend":
		wait(vm.Suspend(ctx))
	case "shut-down-guest":
		must(vm.ShutdownGuest(ctx))
	case "post-event":
		kind, _ := types.TypeFunc()(value)
		posted := reflect.New(kind).Interface().(types.BaseEvent)
		posted.GetEvent().Vm = &types.VmEventArgument{Vm: state.Self}
		must(event.NewManager(c.admin.Client).PostEvent(ctx, posted))
	case "destroy":
		wait(vm.Destroy(ctx))
	case "unregister":
		must(vm.Unregister(ctx))
	case "snapshot":
		wait(vm.CreateSnapshot(ctx, value, "", false, false))
	case "remove-snapshots":
		wait(vm.RemoveAllSnapshot(ctx, nil))
	case "move":
		target, err := folder.CreateFolder(ctx, value)
		must(err)
		wait(target.MoveInto(ctx, []types.ManagedObjectReference{state.Self}))
	case "migrate":
		host := simulator.Map.FindByName(value, references(simulator.Map.All("HostSystem"))).Reference()
		wait(vm.Relocate(ctx, types.VirtualMachineRelocateSpec{Host: &host}, types.VirtualMachineMovePriorityDefaultPriority))
	case "copy":
		// A real clone inherits extraConfig.
		config := &types.VirtualMachineConfigSpec{ExtraConfig: state.Config.ExtraConfig}
		wait(vm.Clone(ctx, folder, value, types.VirtualMachineCloneSpec{Config: config}))
	case "unset":
		option := &types.OptionValue{Key: value, Value: ""}
		wait(vm.Reconfigure(ctx, types.VirtualMachineConfigSpec{ExtraConfig: []types.BaseOptionValue{option}}))
	case "attach-disk":
		must(os.MkdirAll(path.Dir(localPath(value)), 0o700))
		devices := object.VirtualDeviceList(state.Config.Hardware.Device)
		controller, err := devices.FindDiskController("scsi")
		must(err)
		disk := devices.CreateDisk(controller, state.Datastore[0], value)
		disk.CapacityInKB = 1024
		must(vm.AddDevice(ctx, disk))
	default:
		panic("unknown order " + name)
	}
}

// releaseClones ends the clones that are held: with that fault, or by making their VMs.
func (c *control) releaseClones(ctx context.Context, fault string) {
	c.front.Lock()
	defer c.front.Unlock()
	for _, clone := range c.front.held {
		if clone.task.Info.State != types.TaskInfoStateRunning {
			continue
		}
		if fault == "" {
			c.front.Unlock()
			_, err := methods.CloneVM_Task(ctx, c.admin.Client, clone.request)
			c.front.Lock()
			must(err)
		}
		endTask(clone.task, fault)
	}
}

func describeVMs() map[string]any {
	vms := map[string]any{}
	for _, entity := range simulator.Map.All("VirtualMachine") {
		vm := entity.(*simulator.VirtualMachine)
		extra := map[string]any{}
		for _, option := range vm.Config.ExtraConfig {
			extra[option.GetOptionValue().Key] = option.GetOptionValue().Value
		}
		disks, cards := []any{}, []any{}
		for _, device := range vm.Config.Hardware.Device {
			switch device := device.(type) {
			case *types.VirtualDisk:
				file := device.Backing.(types.BaseVirtualDeviceFileBackingInfo).GetVirtualDeviceFileBackingInfo().FileName
				disks = append(disks, map[string]any{"file": file, "kib": device.CapacityInKB})
			case types.BaseVirtualEthernetCard:
				card := device.GetVirtualEthernetCard()
				cards = append(cards, map[string]any{"mac": card.MacAddress, "network": networkOf(card)})
			}
		}
		vms[vm.Name] = map[string]any{
			"uuid": vm.Config.Uuid, "power": vm.Runtime.PowerState, "extraConfig": extra, "disks": disks, "cards": cards,
			"cpus": vm.Config.Hardware.NumCPU, "memoryMiB": vm.Config.Hardware.MemoryMB,
			"cluster": nameOf(*simulator.Map.Get(*vm.ResourcePool).(mo.Entity).Entity().Parent),
		}
	}
	return vms
}

func networkOf(card *types.VirtualEthernetCard) string {
	if port, is := card.Backing.(*types.VirtualEthernetCardDistributedVirtualPortBackingInfo); is {
		return nameOf(types.ManagedObjectReference{Type: "DistributedVirtualPortgroup", Value: port.Port.PortgroupKey})
	}
	return card.Backing.(*types.VirtualEthernetCardNetworkBackingInfo).DeviceName
}

func nameOf(reference types.ManagedObjectReference) string {
	return simulator.Map.Get(reference).(mo.Entity).Entity().Name
}

func findVM(name string) *simulator.VirtualMachine {
	vm, found := simulator.Map.FindByName(name, references(simulator.Map.All("VirtualMachine"))).(*simulator.VirtualMachine)
	if !found {
		panic(fmt.Sprintf("there is no VM %q", name))
	}
	return vm
}

func diskFiles() (files []string) {
	for _, entity := range simulator.Map.All("Datastore") {
		store := entity.(*simulator.Datastore)
		found, err := fs.Glob(os.DirFS(store.Info.GetDatastoreInfo().Url), "*/*.vmdk")
		must(err)
		for _, file := range found {
			files = append(files, fmt.Sprintf("[%s] %s", store.Name, file))
		}
	}
	return files
}

// localPath is where the simulator keeps a file such as "[LocalDS_0] volumes/data.vmdk".
func localPath(file string) string {
	var parsed object.DatastorePath
	parsed.FromString(file)
	store := simulator.Map.FindByName(parsed.Datastore, references(simulator.Map.All("Datastore"))).(*simulator.Datastore)
	return path.Join(store.Info.GetDatastoreInfo().Url, parsed.Path)
}

func references(entities []mo.Entity) (all []types.ManagedObjectReference) {
	for _, entity := range entities {
		all = append(all, entity.Reference())
	}
	return all
}
