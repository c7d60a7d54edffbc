// Command simhost serves govmomi's vCenter simulator on loopback, for herdbook's tests.
//
// herdbook reaches it over TLS, through a front that makes it more like a real vCenter and injects faults. The test
// steers it, and plays the administrator, over plain HTTP on a second port.
package main

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"

	"github.com/google/uuid"
	"github.com/vmware/govmomi"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25"
	"github.com/vmware/govmomi/vim25/types"
)

func main() {
	port := flag.Int("port", 0, "the port for herdbook")
	controlPort := flag.Int("control-port", 0, "the port for the test")
	identity := flag.String("identity", "", "a PEM file with the certificate and its key, read at each handshake")
	flag.Parse()

	model := simulator.VPX()
	model.Cluster, model.Datastore = 2, 2
	must(model.Create())
	simulator.Map.Get(vim25.ServiceInstance).(*simulator.ServiceInstance).Content.About.InstanceUuid = uuid.NewString()
	for _, device := range findVM("DC0_C0_RP0_VM0").Config.Hardware.Device {
		if disk, is := device.(*types.VirtualDisk); is {
			disk.CapacityInKB, disk.CapacityInBytes = 10<<20, 10<<30
			disk.Shares = &types.SharesInfo{Shares: 1000, Level: types.SharesLevelNormal}
		}
	}
	// With no user here the simulator takes any login, and the front checks the password.
	model.Service.Listen = new(url.URL)
	model.Service.RegisterSDK(simulator.Map)

	front := newFront(model.Service)
	control := &control{front: front}
	mux := http.NewServeMux()
	mux.HandleFunc("/sdk", front.serveAdministrator)
	mux.Handle("/", control)
	plain := listen(*controlPort)
	go func() { must(http.Serve(plain, mux)) }()

	address := &url.URL{Scheme: "http", Host: plain.Addr().String(), Path: "/sdk", User: url.UserPassword("admin", "admin")}
	client, err := govmomi.NewClient(context.Background(), address, false)
	must(err)
	control.admin = client

	certificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(*identity, *identity)
		return &pair, err
	}
	secure := tls.NewListener(listen(*port), &tls.Config{GetCertificate: certificate})
	fmt.Println("simhost is ready")
	must(http.Serve(secure, front))
}

func listen(port int) net.Listener {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	must(err)
	return listener
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
