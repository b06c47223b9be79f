"""What a machine is made of, and where on it the kubelet will put a pod."""
