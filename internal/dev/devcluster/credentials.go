package devcluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
)

// Policies are the rules of the driver's tokens, in HCL.
type Policies struct{ Consul, Nomad string }

// Credentials are the certificate and tokens of a cluster with ACLs and mutual TLS.
type Credentials struct {
	CAFile, CertFile, KeyFile string
	// The admin tokens may do anything. The driver's have only the caller's policies.
	ConsulAdminToken, NomadAdminToken   string
	ConsulDriverToken, NomadDriverToken string
}

// Files returns the three paths as HCL attributes.
func (c *Credentials) Files() string {
	return fmt.Sprintf("ca_file = %q\ncert_file = %q\nkey_file = %q", c.CAFile, c.CertFile, c.KeyFile)
}

// newCredentials writes a new authority, and one certificate that serves every role.
func newCredentials(dir string) (*Credentials, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	from, until := time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "elastic dev CA"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "elastic dev"}, NotBefore: from, NotAfter: until,
		DNSNames:    []string{"localhost", "server.global.nomad", "client.global.nomad", "server.dc1.consul"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	caDER, caErr := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	leafDER, leafErr := x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey)
	keyDER, keyErr := x509.MarshalECPrivateKey(key)
	if err := errors.Join(caErr, leafErr, keyErr); err != nil {
		return nil, err
	}
	c := &Credentials{
		CAFile: filepath.Join(dir, "ca.pem"), CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem"),
		ConsulAdminToken: newToken(), NomadAdminToken: newToken(), ConsulDriverToken: newToken(),
	}
	return c, errors.Join(
		writePEM(c.CAFile, "CERTIFICATE", caDER),
		writePEM(c.CertFile, "CERTIFICATE", leafDER),
		writePEM(c.KeyFile, "EC PRIVATE KEY", keyDER))
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}

func newToken() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// driverPolicy names the policy of the driver's token, in Consul and in Nomad.
const driverPolicy = "elastic-driver"

// grantConsul makes the driver's token, unless Consul still has it.
func (c *Cluster) grantConsul() error {
	acl := c.Consul.ACL()
	if _, _, err := acl.TokenReadSelf(&consul.QueryOptions{Token: c.Credentials.ConsulDriverToken}); err == nil {
		return nil
	}
	policy, _, err := acl.PolicyCreate(&consul.ACLPolicy{Name: driverPolicy, Rules: c.options.Secure.Consul}, nil)
	if err != nil {
		return fmt.Errorf("creating the Consul policy: %w", err)
	}
	token := &consul.ACLToken{SecretID: c.Credentials.ConsulDriverToken, Policies: []*consul.ACLTokenPolicyLink{{ID: policy.ID}}}
	_, _, err = acl.TokenCreate(token, nil)
	return err
}

func (c *Cluster) grantNomad() error {
	if _, _, err := c.Nomad.ACLTokens().BootstrapOpts(c.Credentials.NomadAdminToken, nil); err != nil {
		return fmt.Errorf("bootstrapping Nomad's ACLs: %w", err)
	}
	if _, err := c.Nomad.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: driverPolicy, Rules: c.options.Secure.Nomad}, nil); err != nil {
		return fmt.Errorf("creating the Nomad policy: %w", err)
	}
	token, _, err := c.Nomad.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{driverPolicy}}, nil)
	if err != nil {
		return err
	}
	c.Credentials.NomadDriverToken = token.SecretID
	return nil
}
