// Package tpm seals a secret to a TPM 2.0.
//
// The secret is given back only while PCR 15 is zero, and its [Policy] holds.
// PCR 15 is extended by [Device.Shut] early in every boot, so nothing that runs
// later can unseal anything. A policy can name a value of PCR 7. That records
// whether Secure Boot is on, the firmware's lists of keys, and whose key signed
// what was started, so an update of Keelson does not change it.
package tpm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
	"github.com/google/go-tpm/tpm2/transport/linuxtpm"
)

const (
	bootPCR = 7
	shutPCR = 15
	// nonceSize and sessionKeyBits are parameters of the encrypted sessions.
	nonceSize      = 16
	sessionKeyBits = 128
)

// ErrAbsent says that the machine has no TPM 2.0.
var ErrAbsent = errors.New("this machine has no TPM 2.0")

// ErrOtherState says that a seal does not open in this boot.
var ErrOtherState = errors.New("the state or the keys of Secure Boot are not those that the key was sealed with")

// A Device connects to a TPM.
type Device func() (transport.TPMCloser, error)

// System is the [Device] of the machine's own TPM.
func System() (transport.TPMCloser, error) {
	t, err := linuxtpm.Open("/dev/tpmrm0")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrAbsent
	}
	return t, err
}

// Sealed is a secret that only one TPM can read: a TPM2B_PUBLIC and a TPM2B_PRIVATE, under the standard ECC storage
// key.
type Sealed struct {
	Public  []byte `json:"public"`
	Private []byte `json:"private"`
	Policy
	// Unbound says that it opens in any boot state. A missing State does not: the first release recorded none.
	Unbound bool `json:"unbound,omitempty"`
}

// A Policy says when a seal opens. The zero policy asks only for the same TPM.
type Policy struct {
	// State is the boot state in which it opens, or nil for any.
	State BootState `json:"state,omitempty"`
	// Until is when it stops opening, or zero for never.
	Until Clock `json:"until,omitempty"`
}

func checkedPCRs(unbound bool) tpm2.TPMLPCRSelection {
	if unbound {
		return pcrs(shutPCR)
	}
	return pcrs(bootPCR, shutPCR)
}

func pcrs(indexes ...uint) tpm2.TPMLPCRSelection {
	return tpm2.TPMLPCRSelection{
		PCRSelections: []tpm2.TPMSPCRSelection{
			{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(indexes...)},
		},
	}
}

// A parent is the storage key. It also salts the sessions, so that the secret does not cross the bus in the clear.
type parent struct {
	transport.TPM
	handle tpm2.NamedHandle
	salt   tpm2.AuthOption
}

func (p parent) flush(handle tpm2.TPMHandle) {
	_, _ = tpm2.FlushContext{FlushHandle: handle}.Execute(p) // the kernel does too, when the connection closes
}

// withParent connects to the TPM and derives the storage key, for the time of one call.
func (d Device) withParent(use func(parent) error) error {
	t, err := d()
	if err != nil {
		return err
	}
	defer t.Close()
	create := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHOwner, InPublic: tpm2.New2B(tpm2.ECCSRKTemplate)}
	made, err := create.Execute(t)
	if err != nil {
		return fmt.Errorf("the TPM makes no storage key; clear it in the firmware's menu: %w", err)
	}
	p := parent{TPM: t, handle: tpm2.NamedHandle{Handle: made.ObjectHandle, Name: made.Name}}
	defer p.flush(made.ObjectHandle)
	public, err := made.OutPublic.Contents()
	if err != nil {
		return err
	}
	p.salt = tpm2.Salted(made.ObjectHandle, *public)
	return use(p)
}

// A BootState is a value of PCR 7.
type BootState []byte

// BootState returns the state of this boot.
func (d Device) BootState() (BootState, error) {
	t, err := d()
	if err != nil {
		return nil, err
	}
	defer t.Close()
	read, err := tpm2.PCRRead{PCRSelectionIn: pcrs(bootPCR)}.Execute(t)
	if err != nil || len(read.PCRValues.Digests) != 1 {
		return nil, errors.Join(errors.New("the TPM has no SHA-256 bank; turn that on in the firmware's menu"), err)
	}
	return read.PCRValues.Digests[0].Buffer, nil
}

// digest returns the policy as the TPM checks it. It is computed here and not by the TPM, since PCR 15 may have been
// extended already.
func (p Policy) digest() ([]byte, error) {
	values := sha256.Sum256(slices.Concat(p.State, make([]byte, sha256.Size)))
	calculator, err := tpm2.NewPolicyCalculator(tpm2.TPMAlgSHA256)
	if err != nil {
		return nil, err
	}
	rule := tpm2.PolicyPCR{Pcrs: checkedPCRs(p.State == nil), PcrDigest: tpm2.TPM2BDigest{Buffer: values[:]}}
	if err := rule.Update(calculator); err != nil {
		return nil, err
	}
	if p.Until != 0 {
		if err := deadline(p.Until).update(calculator); err != nil {
			return nil, err
		}
	}
	return calculator.Hash().Digest, nil
}

// Seal takes up to 128 bytes, which [Device.Unseal] gives back after a boot in which the policy holds.
func (d Device) Seal(secret []byte, policy Policy) (s Sealed, err error) {
	err = d.withParent(func(p parent) (err error) {
		s, err = p.seal(secret, policy)
		return err
	})
	return s, err
}

func (p parent) seal(secret []byte, policy Policy) (Sealed, error) {
	digest, err := policy.digest()
	if err != nil {
		return Sealed{}, err
	}
	template := tpm2.TPMTPublic{
		Type:       tpm2.TPMAlgKeyedHash,
		NameAlg:    tpm2.TPMAlgSHA256,
		AuthPolicy: tpm2.TPM2BDigest{Buffer: digest},
		ObjectAttributes: tpm2.TPMAObject{
			FixedTPM:    true,
			FixedParent: true,
			// Without NoDA, each power cut would count as a wrong guess, and a few would lock the TPM.
			NoDA:            true,
			AdminWithPolicy: true,
		},
	}
	session := tpm2.HMAC(tpm2.TPMAlgSHA256, nonceSize, p.salt, tpm2.AESEncryption(sessionKeyBits, tpm2.EncryptIn))
	data := tpm2.NewTPMUSensitiveCreate(&tpm2.TPM2BSensitiveData{Buffer: secret})
	made, err := tpm2.Create{
		ParentHandle: tpm2.AuthHandle{Handle: p.handle.Handle, Name: p.handle.Name, Auth: session},
		InSensitive:  tpm2.TPM2BSensitiveCreate{Sensitive: &tpm2.TPMSSensitiveCreate{Data: data}},
		InPublic:     tpm2.New2B(template),
	}.Execute(p)
	if err != nil {
		return Sealed{}, fmt.Errorf("the TPM does not seal: %w", err)
	}
	return Sealed{
		Public:  tpm2.Marshal(made.OutPublic),
		Private: tpm2.Marshal(made.OutPrivate),
		Policy:  policy,
		Unbound: policy.State == nil,
	}, nil
}

// Unseal returns the secret, if this TPM has sealed it, its policy holds, and the TPM has not been shut.
func (d Device) Unseal(s Sealed) (secret []byte, err error) {
	public, publicErr := tpm2.Unmarshal[tpm2.TPM2BPublic](s.Public)
	private, privateErr := tpm2.Unmarshal[tpm2.TPM2BPrivate](s.Private)
	if err := errors.Join(publicErr, privateErr); err != nil {
		return nil, fmt.Errorf("the sealed key is damaged: %w", err)
	}
	err = d.withParent(func(p parent) (err error) {
		secret, err = p.unseal(*public, *private, checkedPCRs(s.Unbound), s.Until)
		return err
	})
	return secret, err
}

func (p parent) unseal(
	public tpm2.TPM2BPublic, private tpm2.TPM2BPrivate, checked tpm2.TPMLPCRSelection, until Clock,
) ([]byte, error) {
	loaded, err := tpm2.Load{ParentHandle: p.handle, InPublic: public, InPrivate: private}.Execute(p)
	if err != nil {
		return nil, fmt.Errorf("the key was sealed by another TPM, or this one has been cleared: %w", err)
	}
	defer p.flush(loaded.ObjectHandle)
	encryption := tpm2.AESEncryption(sessionKeyBits, tpm2.EncryptOut)
	session, end, err := tpm2.PolicySession(p, tpm2.TPMAlgSHA256, nonceSize, p.salt, encryption)
	if err != nil {
		return nil, err
	}
	defer func() { _ = end() }() // the kernel ends it too, when the connection closes
	rule := tpm2.PolicyPCR{PolicySession: session.Handle(), Pcrs: checked}
	if _, err := rule.Execute(p); err != nil {
		return nil, err
	}
	if until != 0 {
		if err := deadline(until).execute(p, session.Handle()); err != nil {
			return nil, err
		}
	}
	item := tpm2.AuthHandle{Handle: loaded.ObjectHandle, Name: loaded.Name, Auth: session}
	opened, err := tpm2.Unseal{ItemHandle: item}.Execute(p)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOtherState, err)
	}
	return opened.OutData.Buffer, nil
}

// Shut ends all unsealing until the machine restarts.
func (d Device) Shut() error {
	t, err := d()
	if err != nil {
		return err
	}
	defer t.Close()
	event := sha256.Sum256([]byte("keelson: the disks are open"))
	_, err = tpm2.PCRExtend{
		PCRHandle: tpm2.AuthHandle{Handle: shutPCR, Auth: tpm2.PasswordAuth(nil)},
		Digests: tpm2.TPMLDigestValues{
			Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: event[:]}},
		},
	}.Execute(t)
	return err
}
