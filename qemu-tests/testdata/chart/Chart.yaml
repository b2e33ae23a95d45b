apiVersion: v2
name: idle
version: 1.0.0
