package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
	"github.com/vmware/govmomi/vim25/xml"
)

const user = "herdbook"

// The privileges that the reference of VirtualMachineConfigSpec requires for fields that are easy to send unawares.
var fieldPrivileges = map[string]string{
	"<vAppConfigRemoved>": "VApp.ApplicationConfig",
	"<connectable>":       "VirtualMachine.Interact.DeviceConnection",
	"<shares>":            "VirtualMachine.Config.Resource",
}

// A rule changes the answer to the calls of one method.
type rule struct {
	Method string
	// "fault", "fail-task", "fail-task-late" (after its effect), "hold" (a clone), "lose-reply", "empty" or "unavailable".
	Do string
	// The type of the fault, such as InsufficientResourcesFault.
	Fault string
	// How many calls it applies to. Zero means all.
	Times int
}

// A heldClone runs until the test releases it.
type heldClone struct {
	task    *simulator.Task
	request *types.CloneVM_Task
}

type front struct {
	service *simulator.Service
	// One call runs at a time, as the simulator's own locks leave races.
	sync.Mutex
	password string
	rules    []*rule
	calls    []string
	// The privileges that the calls so far need for the fields in fieldPrivileges.
	needed map[string]bool
	held   []heldClone
	pages  map[string][]byte
}

type call struct {
	*simulator.Method
	request *http.Request
	body    []byte
}

func newFront(service *simulator.Service) *front {
	return &front{service: service, password: "s3cret <&>", needed: map[string]bool{}, pages: map[string][]byte{}}
}

func readCall(r *http.Request) call {
	body, err := io.ReadAll(r.Body)
	must(err)
	method, err := simulator.UnmarshalBody(types.TypeFunc(), body)
	must(err)
	return call{method, r, body}
}

func (f *front) serveAdministrator(w http.ResponseWriter, r *http.Request) {
	c := readCall(r)
	f.Lock()
	defer f.Unlock()
	f.simulate(w, c)
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := readCall(r)
	f.Lock()
	defer f.Unlock()
	f.calls = append(f.calls, c.Name)
	for field, privilege := range fieldPrivileges {
		if bytes.Contains(c.body, []byte(field)) {
			f.needed[privilege] = true
		}
	}
	if err := checkSchema(c.body, c.Method); err != nil {
		writeFault(w, "InvalidRequest", err.Error())
		return
	}
	switch rule := f.takeRule(c.Name); rule.Do {
	case "fault":
		writeFault(w, rule.Fault, "")
	case "fail-task-late":
		f.answer(httptest.NewRecorder(), c)
		fallthrough
	case "fail-task":
		writeTask(w, c, failedTask(c, rule.Fault))
	case "hold":
		writeTask(w, c, f.hold(c))
	case "lose-reply":
		f.answer(httptest.NewRecorder(), c)
		panic(http.ErrAbortHandler)
	case "empty":
		writeResult(w, c, "")
	case "unavailable":
		http.Error(w, "no healthy upstream", http.StatusServiceUnavailable)
	default:
		f.answer(w, c)
	}
}

func (f *front) takeRule(method string) rule {
	for i, found := range f.rules {
		if found.Method == method {
			if found.Times--; found.Times == 0 {
				f.rules = append(f.rules[:i], f.rules[i+1:]...)
			}
			return *found
		}
	}
	return rule{}
}

// answer adds what the simulator lacks: passwords, paging, and tasks that are cancelled or have events.
func (f *front) answer(w http.ResponseWriter, c call) {
	switch request := c.Body.(type) {
	case *types.Login:
		if request.UserName != user || request.Password != f.password {
			writeFault(w, "InvalidLogin", "Cannot complete login due to an incorrect user name or password.")
			return
		}
	case *types.WaitForUpdatesEx:
		if request.Version == "" {
			writeResult(w, c, "<returnval><version>more</version><truncated>true</truncated></returnval>")
			return
		}
		c.body = bytes.Replace(c.body, []byte("<version>more</version>"), nil, 1)
	case *types.RetrievePropertiesEx:
		if len(request.SpecSet[0].ObjectSet) > 1 {
			page, token := httptest.NewRecorder(), uuid.NewString()
			f.simulate(page, c)
			f.pages[token] = page.Body.Bytes()
			writeResult(w, c, "<returnval><token>"+token+"</token></returnval>")
			return
		}
	case *types.ContinueRetrievePropertiesEx:
		_, _ = w.Write(f.pages[request.Token])
		return
	case *types.CancelTask:
		task := simulator.Map.Get(request.This).(*simulator.Task)
		endTask(task, "RequestCanceled")
		writeResult(w, c, "")
		return
	case *types.QueryEvents:
		if chain := request.Filter.EventChainId; chain != 0 {
			event := `<returnval xsi:type="VmBeingClonedEvent"><chainId>%d</chainId><destName>%s</destName></returnval>`
			writeResult(w, c, fmt.Sprintf(event, chain, f.held[chain-1].request.Name))
			return
		}
	}
	f.simulate(w, c)
}

func (f *front) simulate(w http.ResponseWriter, c call) {
	switch request := c.Body.(type) {
	case *types.WaitForUpdatesEx:
		f.Unlock()
		defer f.Lock()
	case *types.CloneVM_Task:
		folder := simulator.Map.Get(request.Folder).(*simulator.Folder)
		if simulator.Map.FindByName(request.Name, folder.ChildEntity) != nil {
			writeTask(w, c, failedTask(c, "DuplicateName"))
			return
		}
		// The simulator lets a clone share its template's devices, and derives UUIDs from names.
		hardware := &simulator.Map.Get(request.This).(*simulator.VirtualMachine).Config.Hardware
		original := hardware.Device
		hardware.Device = copyDevices(original)
		defer func() {
			hardware.Device = original
			if clone, made := simulator.Map.FindByName(request.Name, folder.ChildEntity).(*simulator.VirtualMachine); made {
				clone.Config.Uuid = uuid.NewString()
			}
		}()
	}
	c.request.Body = io.NopCloser(bytes.NewReader(c.body))
	f.service.ServeSDK(w, c.request)
}

func (f *front) hold(c call) *simulator.Task {
	task := simulator.CreateTask(c.This, "clone", nil)
	f.held = append(f.held, heldClone{task, c.Body.(*types.CloneVM_Task)})
	task.Info.State = types.TaskInfoStateRunning
	task.Info.Reason = &types.TaskReasonUser{UserName: user}
	task.Info.EventChainId = int32(len(f.held))
	return task
}

func failedTask(c call, fault string) *simulator.Task {
	task := simulator.CreateTask(c.This, strings.TrimSuffix(c.Name, "_Task"), nil)
	endTask(task, fault)
	return task
}

// endTask fails a task with that type of fault, or with none lets it succeed.
func endTask(task *simulator.Task, fault string) {
	task.Execute = func(*simulator.Task) (types.AnyType, types.BaseMethodFault) {
		if fault == "" {
			return nil, nil
		}
		kind, _ := types.TypeFunc()(fault)
		return nil, reflect.New(kind).Interface().(types.BaseMethodFault)
	}
	task.Run()
}

func copyDevices(devices []types.BaseVirtualDevice) []types.BaseVirtualDevice {
	encoded, err := xml.Marshal(types.ArrayOfVirtualDevice{VirtualDevice: devices})
	must(err)
	var copied types.ArrayOfVirtualDevice
	decoder := xml.NewDecoder(bytes.NewReader(encoded))
	decoder.TypeFunc = types.TypeFunc()
	must(decoder.Decode(&copied))
	return copied.VirtualDevice
}

func writeTask(w io.Writer, c call, task *simulator.Task) {
	writeResult(w, c, `<returnval type="Task">`+task.Self.Value+"</returnval>")
}

func writeResult(w io.Writer, c call, result string) {
	writeBody(w, fmt.Sprintf(`<%[1]sResponse xmlns="urn:vim25">%s</%[1]sResponse>`, c.Name, result))
}

func writeFault(w http.ResponseWriter, kind string, message string) {
	w.WriteHeader(http.StatusInternalServerError)
	fault := `<s:Fault><faultstring>%s</faultstring><detail><%[2]sFault xsi:type="%[2]s"/></detail></s:Fault>`
	writeBody(w, fmt.Sprintf(fault, message, kind))
}

func writeBody(w io.Writer, body string) {
	namespaces := `xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"`
	fmt.Fprintf(w, "<s:Envelope %s><s:Body>%s</s:Body></s:Envelope>", namespaces, body)
}
